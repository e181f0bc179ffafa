package fence

import (
	"crypto/rand"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/picket-dev/picket/fence/internal/network"
)

const (
	// quickRounds follow each other at once, after a kill and after each order. They give
	// routes and neighbours some seconds to come back.
	quickRounds = 10
	// slowTick separates the later rounds of a node that stays fenced.
	slowTick = 5 * time.Second
	// saveWait bounds the cutter's wait for the run folder.
	saveWait = 250 * time.Millisecond
)

// clients resets the clients that killed pods have left on other machines. The network
// is usually down at the kill, so it keeps trying until each has answered, or has kept
// silent for quickRounds of an unfenced node. Before the first order it does nothing.
type clients struct {
	log     *slog.Logger
	files   clientFiles
	news    signal
	stopped chan struct{}

	fenced  atomic.Bool
	untried atomic.Bool // a kill has had no round yet
	problem atomic.Value

	// unfenced counts, for each file, the rounds since the node was last fenced.
	unfenced map[string]int
}

func newClients(cfg Config, lastAdded <-chan struct{}, changed signal) *clients {
	c := &clients{
		log: cfg.Logger, files: clientFiles{dir: cfg.RunDir, unsaved: map[string][]network.Client{}},
		news: newSignal(), stopped: make(chan struct{}),
	}
	c.problem.Store("")
	go c.run(lastAdded, changed)
	return c
}

// ordered starts the quick rounds again, since an order changes when the node is back.
func (c *clients) ordered(fenced bool) {
	c.fenced.Store(fenced)
	c.news.raise()
}

// add takes on the clients of a kill, as far as there is room.
func (c *clients) add(list []network.Client) error {
	if len(list) == 0 {
		return nil
	}
	err, _ := within(saveWait, func() (err error) {
		room := network.MaxClients
		for _, old := range c.files.load() {
			room = max(0, room-len(old))
		}
		if len(list) > room {
			list, err = list[:room], network.TooManyClients(len(list)-room)
		}
		if err := c.files.save(strings.Replace(clientsPattern, "*", rand.Text(), 1), list); err != nil {
			c.log.Warn("Cannot record the clients of killed pods, so only this process will reset them", "error", err)
		}
		c.untried.Store(true)
		c.news.raise()
		return err
	})
	return err
}

func (c *clients) currentProblems() []string {
	if problem := c.problem.Load().(string); problem != "" {
		return []string{problem}
	}
	return nil
}

func (c *clients) run(lastAdded <-chan struct{}, changed signal) {
	defer close(c.stopped)
	var next <-chan time.Time
	for quick := 0; ; quick-- {
		select {
		case <-c.news:
			quick = quickRounds
		case <-next:
		case <-lastAdded:
		}
		// A kill just before Close still gets one round.
		closing := closed(lastAdded)
		if untried := c.untried.Swap(false); closing && !untried {
			return
		}
		next = time.After(network.RoundTime)
		fenced, problem := c.fenced.Load(), ""
		left, err := c.round(fenced)
		if err != nil && left {
			problem = "network: " + err.Error()
		}
		if c.problem.Swap(problem) != problem {
			changed.raise()
		}
		switch {
		case fenced && (!left || quick <= 1):
			// Even with nothing left, another process may yet record a kill.
			next = time.After(slowTick)
		case !left:
			next = nil
		}
	}
}

// round probes every recorded client once, and reports whether any file is left.
func (c *clients) round(fenced bool) (left bool, err error) {
	lists, waiting := c.files.load(), map[network.Client]bool{}
	for _, list := range lists {
		for _, client := range list {
			waiting[client] = true
		}
	}
	if len(waiting) > 0 {
		var p *network.Prober
		if p, err = network.NewProber(); err == nil {
			err = p.Round(waiting)
			defer p.Close()
		}
	}
	unfenced := map[string]int{}
	for name, list := range lists {
		if !fenced {
			unfenced[name] = c.unfenced[name] + 1
		}
		rest := slices.DeleteFunc(slices.Clone(list), func(client network.Client) bool { return !waiting[client] })
		switch {
		case unfenced[name] >= quickRounds:
			_ = c.files.save(name, nil) // A file that stays gets one more round with each order.
		case len(rest) < len(list):
			_ = c.files.save(name, rest) // The list is then kept in memory.
			left = left || len(rest) > 0
		default:
			left = true
		}
	}
	c.unfenced = unfenced
	return left, err
}
