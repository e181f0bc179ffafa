package requests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/picket-dev/picket/agent/internal/addon/requests/disruption"
)

var errStalled = errors.New("the budget's verdict is too old to act on")

// judgement is when the budget was last asked about a request, and who had the slots then.
type judgement struct {
	at      time.Time
	holders string
}

func holders(slots []disruption.Slot) string {
	var text []byte
	for _, s := range slots {
		text = fmt.Appendln(text, s.Request, s.Ordered)
	}
	return string(text)
}

// judge asks the budget, unless this replica has just done so with the same slots taken.
// All that the verdict rests on is read after the ledger.
func (r *round) judge(ctx context.Context, s situation) (_ disruption.Verdict, asked bool) {
	uid, taken := s.request.UID, holders(r.ledger.Slots)
	if last := r.judged[uid]; last.holders == taken && time.Since(last.at) < calmPause {
		return disruption.Verdict{}, false
	}
	defer func() { r.judged[uid] = judgement{time.Now(), taken} }()
	if r.listedFor != r.ledger.Version() || time.Since(r.listedAt) > time.Second {
		nodes, err := disruption.ListNodes(ctx, r.Client)
		if err != nil {
			return disruption.Undecided(err), true
		}
		r.nodes, r.listedFor, r.listedAt = nodes, r.ledger.Version(), time.Now()
	}
	budget := disruption.Budget{Policy: r.policy, Slots: r.ledger.Slots, Nodes: r.nodes}
	return budget.Judge(s.node, disruption.Ask(ctx, r.Client, r.Namespace)), true
}

// admit has the node ordered to fence, or says in the request's status why it waits.
//
// That takes two verdicts: one reserves the slot, and the next orders. Any replica that
// finds a reservation confirms it or gives it back, and either makes the write of a
// replica that has stalled fail.
func (r *round) admit(ctx context.Context, s situation) (*disruption.Slot, error) {
	q := s.request
	for {
		verdict, asked := r.judge(ctx, s)
		if !asked {
			return nil, nil
		}
		// A verdict can take seconds, in which the request may have ended.
		fresh, err := API(r.Client, q.Namespace).Find(ctx, q.Name)
		if fresh == nil || fresh.UID != q.UID || !live(fresh) || timedOut(fresh) {
			return nil, err
		}
		if verdict.Answer != disruption.Yes {
			return nil, r.putOff(ctx, s, verdict)
		}
		delete(r.judged, q.UID)
		i := slotOf(r.ledger.Slots, q)
		slot := disruption.Slot{
			Request: q.UID, Node: s.node.Name, NodeUID: s.node.UID, Since: time.Now().UTC().Truncate(time.Second),
			Ordered: i >= 0 && r.ledger.Slots[i].For(s.node.Name, s.node.UID),
		}
		if err := r.store(ctx, s, slot); err != nil {
			return nil, err
		}
		if slot.Ordered {
			r.announce(slot.Node, slot.NodeUID, eventAdmitted, "Admitted the request for a fence: "+verdict.Message)
			return &slot, nil
		}
	}
}

// putOff gives back what the request has reserved, and says why it waits.
func (r *round) putOff(ctx context.Context, s situation, verdict disruption.Verdict) error {
	q := s.request
	if i := slotOf(r.ledger.Slots, q); i >= 0 {
		if err := r.ledger.Write(ctx, slices.Delete(slices.Clone(r.ledger.Slots), i, i+1)); err != nil {
			return err
		}
	} else if ledger, err := disruption.ReadLedger(ctx, r.Client, r.Namespace); err != nil || holders(ledger.Slots) != holders(r.ledger.Slots) {
		// Another replica may have admitted it.
		r.pause = busyPause
		return err
	}
	return r.report(ctx, s, waiting(verdict), outcomeOf(q, conditionRebooted))
}

// store adds the request's slot to the ledger, or replaces it.
func (r *round) store(ctx context.Context, s situation, slot disruption.Slot) error {
	// A process that has just been woken may get here before its context's timer has fired.
	if time.Since(s.now) > stepTimeout {
		return errStalled
	}
	slots := slices.Clone(r.ledger.Slots)
	if i := slotOf(slots, s.request); i >= 0 {
		slots[i] = slot
	} else {
		slots = append(slots, slot)
	}
	return r.ledger.Write(ctx, slots)
}

func slotOf(slots []disruption.Slot, q *Request) int {
	return slices.IndexFunc(slots, func(s disruption.Slot) bool { return s.Request == q.UID })
}

// escalate orders a reboot that is due. On a control-plane node it renews the order with
// each verdict, which the node waits for, and takes it back when the budget refuses.
func (r *round) escalate(ctx context.Context, s situation) (Outcome, error) {
	outcome, due := s.reboot()
	slot := *s.slot
	if slot.Reboot = due; due && disruption.ControlPlane(s.node) {
		switch verdict, asked := r.judge(ctx, s); {
		case !asked:
			return outcomeOf(s.request, conditionRebooted), nil
		case verdict.Answer == disruption.Yes:
			slot.Verdicts++
		default:
			outcome, slot.Reboot = waiting(verdict), false
		}
	}
	if slot == *s.slot {
		return outcome, nil
	}
	if slot.Boot == "" {
		slot.Boot = s.lease.BootID
	}
	return outcome, r.store(ctx, s, slot)
}
