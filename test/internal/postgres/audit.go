package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/picket-dev/picket/test/lab"
)

// Tally counts the acknowledged commits of the first server, and of those that followed it.
type Tally struct{ Before, After int }

// Audit crashes the server under its clients, and has it recover on a fresh mount, so that
// no cache hides what is on the disk. It fails unless the filesystem is sound, every
// acknowledged commit is there, and pg_amcheck finds no fault in any table or index.
func (db *Database) Audit(ctx context.Context) (tally Tally, err error) {
	if err := db.unmount(ctx); err != nil {
		return tally, err
	}
	acknowledged, err := db.acknowledged()
	if err != nil {
		return tally, err
	}
	for _, commit := range acknowledged {
		if commit.Node == db.Writer.First.Node {
			tally.Before++
		} else {
			tally.After++
		}
	}
	filesystem := db.storage.Check(ctx, db.namespace)
	return tally, errors.Join(filesystem, db.recoverAndCheck(ctx, acknowledged))
}

func (db *Database) unmount(ctx context.Context) error {
	if err := db.scale(ctx, 0); err != nil {
		return err
	}
	return lab.Until(ctx, "every node to unmount the database", func() error {
		for _, n := range db.cluster.Nodes() {
			if db.storage.Staged(db.namespace, n) {
				return errors.New(n.Name + " has not")
			}
		}
		return nil
	})
}

func (db *Database) recoverAndCheck(ctx context.Context, acknowledged []Commit) error {
	if _, err := db.cluster.WaitPods(ctx, db.namespace, "app="+name, 0); err != nil {
		return err
	}
	if err := db.scale(ctx, 1); err != nil {
		return err
	}
	host, err := db.awaitServer(ctx)
	if err != nil {
		return err
	}
	rows, err := db.query(ctx, host, "SELECT token FROM commits")
	if err != nil {
		return err
	}
	stored := map[string]bool{}
	for token := range strings.FieldsSeq(rows) {
		stored[token] = true
	}
	var lost []Commit
	for _, commit := range acknowledged {
		if !stored[commit.Token] {
			lost = append(lost, commit)
		}
	}
	_, err = db.run(ctx, host, "pg_amcheck", "--install-missing", "--heapallindexed", "--parent-check")
	if len(lost) > 0 {
		err = errors.Join(fmt.Errorf("%d of %d acknowledged commits are lost, among them %+v", len(lost), len(acknowledged), lost[0]), err)
	}
	return err
}

func (db *Database) scale(ctx context.Context, replicas int) error {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	_, err := db.cluster.Client.AppsV1().StatefulSets(db.namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
