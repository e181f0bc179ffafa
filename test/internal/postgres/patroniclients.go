package postgres

import (
	"bufio"
	"context"
	"errors"
	"strings"
	"sync"
	"time"
)

const insertRow = "INSERT INTO commits DEFAULT VALUES RETURNING token"

// Committer is a client that keeps trying to commit on one member. No cut reaches it,
// so a server that runs as a primary for a moment has a commit waiting for it.
type Committer struct {
	// Kind says which connections it uses.
	Kind string

	mu sync.Mutex
	// acknowledged is when a commit last was.
	acknowledged time.Time
}

// Acknowledged returns when the member last acknowledged a commit, or zero if it never has.
func (c *Committer) Acknowledged() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acknowledged
}

func (c *Committer) acknowledge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acknowledged = time.Now()
}

// KeepCommitting starts two clients, which run until stop is called. One leaves its
// connection only after an error, and the other makes a new one for each commit.
func (m *Member) KeepCommitting(ctx context.Context) (clients []*Committer, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for kind, script := range map[string]string{"an old connection": insertRow + ` \watch 0.05`, "new connections": insertRow + ";"} {
		client := &Committer{Kind: kind}
		clients = append(clients, client)
		running.Go(func() {
			for tick := time.Tick(250 * time.Millisecond); ctx.Err() == nil; <-tick {
				_ = m.session(ctx, script, client) // Refusals are expected. Only acknowledgements are judged.
			}
		})
	}
	return clients, func() {
		cancel()
		running.Wait()
	}
}

// session runs a script over one connection. psql prints a row once its transaction is acknowledged.
func (m *Member) session(ctx context.Context, script string, client *Committer) error {
	cmd, err := m.psql(ctx)
	if err != nil {
		return err
	}
	cmd.Stdin = strings.NewReader(script + "\n")
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	rows := bufio.NewScanner(out)
	for rows.Scan() {
		if rows.Text() != "" {
			client.acknowledge()
		}
	}
	return errors.Join(rows.Err(), cmd.Wait())
}
