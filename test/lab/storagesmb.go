package lab

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/picket-dev/picket/test/programs"
)

// SMBShare is the name under which SMB clients find the folder.
const SMBShare = "volumes"

const smbPort = 445

const sambaConfig = `[global]
server role = standalone server
smb ports = 445
map to guest = bad user
guest account = root
load printers = no
disable spoolss = yes
private dir = /run/samba
lock directory = /run/samba
state directory = /run/samba
cache directory = /run/samba
[` + SMBShare + `]
path = %s
guest ok = yes
read only = no
`

// ServeSMB offers the folder to anybody over SMB, with Samba.
func (s *Storage) ServeSMB(ctx context.Context) error {
	return s.serve(ctx, "smbd", smbPort, func() ([]string, error) {
		command, _, err := programs.Unpacked(ctx, "samba")
		const config = "/run/samba/smb.conf"
		return append(command, "smbd", "--foreground", "--no-process-group", "--debug-stdout", "--configfile="+config), errors.Join(err,
			os.MkdirAll(s.Path("/run/samba"), 0o755),
			os.MkdirAll(s.Path("/var/log/samba"), 0o755),
			os.WriteFile(s.Path(config), fmt.Appendf(nil, sambaConfig, s.dir), 0o644))
	})
}
