package codec

import "github.com/picket-dev/picket/agent/internal/core"

func (c *checker) etcd(a core.EtcdAnswer) {
	c.token("etcd's question", a.Question, maxID)
	c.token("etcd's health", string(a.Health), maxID)
	c.token("etcd's member", a.Member, maxID)
	c.token("etcd's membership", a.Membership, maxID)
	c.require(a.Voters >= 0, "etcd's voters %d is negative", a.Voters)
	c.size("etcd's problem", len(a.Problem), maxText)
}
