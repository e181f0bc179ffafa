package agent

import (
	"context"
	"reflect"
	"time"

	"github.com/picket-dev/picket/agent/internal/api/codec"
	"github.com/picket-dev/picket/agent/internal/clock"
	"github.com/picket-dev/picket/agent/internal/core"
)

// savePause is the time between attempts to store a file that the protocol can do without.
const savePause = 10 * time.Second

// contacts is what lets a restarted agent reach its jury and the API with no help from the API.
type contacts struct {
	codec.Contacts
	process *process
	// saved is the file as last written, and saving is set while it is being written.
	saved  codec.Contacts
	saving bool
}

func loadContacts(p *process) *contacts {
	stored, err := codec.LoadContacts(p.statePath(contactsFile))
	p.ignoreFile(err)
	return &contacts{Contacts: stored, process: p}
}

func (c *contacts) save(ctx context.Context) {
	p, current := c.process, c.Contacts
	if c.saving || reflect.DeepEqual(current, c.saved) {
		return
	}
	c.saving = true
	go func() {
		err := codec.SaveContacts(p.statePath(contactsFile), current)
		if err != nil {
			p.log.Warn("Cannot store the addresses of peers", "error", err)
			clock.Sleep(ctx, savePause)
		}
		p.tell(ctx, func(core.Instant, *core.Agent) {
			if c.saving = false; err == nil {
				c.saved = current
			}
		})
	}()
}
