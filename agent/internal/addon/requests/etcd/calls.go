package etcd

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers from etcd's rpc.proto.
const (
	responseHeader  = 1
	headerClusterID = 1
	headerMemberID  = 2
	statusErrors    = 8
	statusIsLearner = 10
	rangeKey        = 1
	listMembers     = 2
	memberID        = 1
	memberIsLearner = 5
)

type memberStatus struct {
	cluster, member uint64
	learner         bool
	// errors has the alarms, and the lack of a leader.
	errors []string
}

func askStatus(ctx context.Context, conn *grpc.ClientConn) (memberStatus, error) {
	reply, err := call(ctx, conn, "/etcdserverpb.Maintenance/Status", nil)
	if err != nil {
		return memberStatus{}, err
	}
	s := memberStatus{learner: reply.numbers[statusIsLearner] != 0}
	for _, text := range reply.bytes[statusErrors] {
		s.errors = append(s.errors, string(text))
	}
	for _, data := range reply.bytes[responseHeader] {
		header, err := parse(data)
		if err != nil {
			return s, err
		}
		s.cluster, s.member = header.numbers[headerClusterID], header.numbers[headerMemberID]
	}
	return s, nil
}

// readLinearizably succeeds only on a member that has a leader with a quorum, and
// has caught up with it. The key need not exist.
func readLinearizably(ctx context.Context, conn *grpc.ClientConn) error {
	request := protowire.AppendString(protowire.AppendTag(nil, rangeKey, protowire.BytesType), "health")
	_, err := call(ctx, conn, "/etcdserverpb.KV/Range", request)
	return err
}

func listVoters(ctx context.Context, conn *grpc.ClientConn) (voters []uint64, err error) {
	reply, err := call(ctx, conn, "/etcdserverpb.Cluster/MemberList", nil)
	if err != nil {
		return nil, err
	}
	for _, data := range reply.bytes[listMembers] {
		member, err := parse(data)
		if err != nil {
			return nil, err
		}
		if member.numbers[memberIsLearner] == 0 {
			voters = append(voters, member.numbers[memberID])
		}
	}
	return voters, nil
}

func call(ctx context.Context, conn *grpc.ClientConn, method string, request []byte) (message, error) {
	var reply []byte
	if err := conn.Invoke(ctx, method, &request, &reply, grpc.ForceCodec(verbatim{})); err != nil {
		return message{}, err
	}
	return parse(reply)
}

// message is one level of a protobuf message.
type message struct {
	numbers map[protowire.Number]uint64
	bytes   map[protowire.Number][][]byte
}

func parse(data []byte) (message, error) {
	m := message{map[protowire.Number]uint64{}, map[protowire.Number][][]byte{}}
	for len(data) > 0 {
		field, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return m, protowire.ParseError(size)
		}
		_, _, tag := protowire.ConsumeTag(data)
		switch kind {
		case protowire.VarintType:
			m.numbers[field], _ = protowire.ConsumeVarint(data[tag:])
		case protowire.BytesType:
			value, _ := protowire.ConsumeBytes(data[tag:])
			m.bytes[field] = append(m.bytes[field], value)
		}
		data = data[size:]
	}
	return m, nil
}

// verbatim is a gRPC codec for messages that are encoded already.
type verbatim struct{}

var errNotBytes = errors.New("the message is not a *[]byte")

func (verbatim) Name() string { return "proto" }

func (verbatim) Marshal(v any) ([]byte, error) {
	if data, ok := v.(*[]byte); ok {
		return *data, nil
	}
	return nil, errNotBytes
}

func (verbatim) Unmarshal(data []byte, v any) error {
	if out, ok := v.(*[]byte); ok {
		*out = append(*out, data...)
		return nil
	}
	return errNotBytes
}
