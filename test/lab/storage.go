package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/picket-dev/picket/test/programs"
)

// StorageHost names the host that serves volumes. It is not a node.
const StorageHost = "storage"

// The ports on which the storage host serves.
const (
	NBDPort   = 10809
	ISCSIPort = 3260
	NFSPort   = 2049
	// SecondISCSIPort is another portal of every target, for multipath.
	SecondISCSIPort = 3261
)

// Storage is a host on the switch that serves what is in one of the machine's folders,
// so a cut separates a node from its volumes. It never shuts a client out: it takes
// every write that reaches it, from any node and however late.
//
// Each server starts when it is first asked for.
type Storage struct {
	*Node
	dir string

	mu      sync.Mutex
	started map[uint16]bool
	targets int
}

// StartStorage boots the storage host. A cluster has one at most. dir must be outside
// /run, /var/lib and /var/log.
func (c *Cluster) StartStorage(ctx context.Context, dir string) (*Storage, error) {
	n, err := c.newNode(NodeSpec{Name: StorageHost})
	if err != nil {
		return nil, err
	}
	s := &Storage{Node: n, dir: dir, started: map[uint16]bool{}}
	if err := n.PowerOn(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close takes the host out of the cluster. The folder stays.
func (s *Storage) Close() error { return errors.Join(s.closeNVMe(), s.cluster.removeHost(s.Node)) }

// ServeNBD offers every file of the folder as an NBD export of the same name.
func (s *Storage) ServeNBD(ctx context.Context) error {
	return s.serve(ctx, "nbdkit", NBDPort, func() ([]string, error) {
		nbdkit, err := programs.NBDKit(ctx)
		return append(nbdkit.Command, "--foreground", "--log=stderr", nbdkit.Plugin, "dir="+s.dir), err
	})
}

// ServeISCSI makes a target whose LUNs, from 1 up, are files of the folder. It returns the target's IQN.
func (s *Storage) ServeISCSI(ctx context.Context, files ...string) (iqn string, err error) {
	tgtadm, err := programs.Path(ctx, "tgtadm")
	if err != nil {
		return "", err
	}
	if err := s.serve(ctx, "tgtd", ISCSIPort, func() ([]string, error) {
		tgtd, err := programs.Path(ctx, "tgtd")
		return []string{tgtd, "--foreground", "--iscsi", fmt.Sprintf("portal=0.0.0.0:%d,portal=0.0.0.0:%d", ISCSIPort, SecondISCSIPort)}, err
	}); err != nil {
		return "", err
	}
	// The control socket opens after the port.
	if err := Until(ctx, "tgtd's control socket", func() error {
		_, err := s.Run(ctx, tgtadm, "--mode=system", "--op=show")
		return err
	}); err != nil {
		return "", err
	}
	s.mu.Lock()
	s.targets++
	id := strconv.Itoa(s.targets)
	s.mu.Unlock()

	iqn = "iqn.2026-01.dev.picket.lab:target-" + id
	steps := [][]string{{"--mode=target", "--op=new", "--targetname=" + iqn}}
	for i, file := range files {
		steps = append(steps, []string{"--mode=logicalunit", "--op=new", "--lun=" + strconv.Itoa(i+1), "--backing-store=" + filepath.Join(s.dir, file)})
	}
	for _, step := range append(steps, []string{"--mode=target", "--op=bind", "--initiator-address=ALL"}) {
		if _, err := s.Run(ctx, append([]string{tgtadm, "--lld=iscsi", "--tid=" + id}, step...)...); err != nil {
			return "", err
		}
	}
	return iqn, nil
}

// NFSRoot is the path under which NFS clients find the folder.
const NFSRoot = "/volumes"

const ganeshaConfig = `NFS_CORE_PARAM { Protocols = 4; Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false; Plugins_Dir = %q; }
NFSV4 { Graceless = true; Only_Numeric_Owners = true; UseGetpwnam = true; DomainName = lab; }
NFS_KRB5 { Active_krb5 = false; }
EXPORT {
  Export_Id = 1; Path = %q; Pseudo = ` + NFSRoot + `;
  Access_Type = RW; Squash = No_Root_Squash; SecType = sys; Attr_Expiration_Time = 0;
  FSAL { Name = VFS; }
}
`

// ServeNFS offers the folder, and so each folder in it, over NFS 4 at NFSRoot.
func (s *Storage) ServeNFS(ctx context.Context) error {
	return s.serve(ctx, "ganesha", NFSPort, func() ([]string, error) {
		ganesha, err := programs.Ganesha(ctx)
		if err != nil {
			return nil, err
		}
		const config = "/run/ganesha.conf"
		return append(ganesha.Command, "-F", "-f", config, "-L", "STDERR", "-p", "/run/ganesha.pid"), errors.Join(
			os.MkdirAll(s.Path("/var/lib/nfs/ganesha"), 0o755),
			os.WriteFile(s.Path(config), fmt.Appendf(nil, ganeshaConfig, filepath.Dir(ganesha.Plugin), s.dir), 0o644))
	})
}

// serve starts a server unless it runs, and waits until its port is open.
func (s *Storage) serve(ctx context.Context, name string, port uint16, prepare func() (argv []string, err error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started[port] {
		return nil
	}
	argv, err := prepare()
	if err != nil {
		return err
	}
	h, err := s.running()
	if err != nil {
		return err
	}
	daemon, err := h.Spawn(name, argv...)
	if err != nil {
		return err
	}
	s.started[port] = true
	return Until(ctx, name+" to listen", func() error {
		if !daemon.Running() {
			log, _ := os.ReadFile(s.Path("/var/log/" + name + ".log"))
			return Fatal(fmt.Errorf("it has ended: %s", log))
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		conn, err := s.cluster.Dial(ctx, "tcp", netip.AddrPortFrom(s.IP(), port).String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
