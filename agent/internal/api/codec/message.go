package codec

import (
	"fmt"

	"github.com/picket-dev/picket/agent/internal/core"
)

const (
	messageVersion = 1
	// maxMessage leaves room for encryption and headers within IPv6's least MTU.
	maxMessage = 1100
)

// Message is one datagram between agents. Exactly one field is set.
type Message struct {
	Heartbeat *core.Heartbeat `json:"heartbeat,omitempty"`
	Reply     *core.Reply     `json:"reply,omitempty"`
}

type wireMessage struct {
	header
	Message
}

// EncodeMessage returns the message in under 1,100 bytes.
func EncodeMessage(m Message) []byte { return encode(wireMessage{header{messageVersion}, m}) }

// DecodeMessage reads and checks a message. The result shares no memory with data.
func DecodeMessage(data []byte) (Message, error) {
	wire, err := decode[wireMessage](data, maxMessage, messageVersion)
	if err == nil {
		err = checkMessage(wire.Message)
	}
	if err != nil {
		return Message{}, fmt.Errorf("gossip message: %w", err)
	}
	return wire.Message, nil
}

func checkMessage(m Message) error {
	var c checker
	c.require((m.Heartbeat == nil) != (m.Reply == nil), "not exactly one of heartbeat and reply")
	if h := m.Heartbeat; h != nil {
		c.node("node", h.Node)
		c.instant("sent", h.Echo.Sent)
		c.stamp("committed", h.Committed)
		c.reason("fence", h.Fence)
		c.wait("suspect", h.Suspect)
	}
	if r := m.Reply; r != nil {
		c.node("node", r.Node)
		c.token("juror", string(r.Juror), maxID)
		c.instant("sent", r.Echo.Sent)
		c.revision("ahead", r.Ahead)
		c.age("commitAge", r.CommitAge)
		c.age("kubeletAge", r.KubeletAge)
		c.age("steadyFor", r.SteadyFor)
	}
	return c.err
}
