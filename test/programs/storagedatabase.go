package programs

import (
	"context"
	"errors"
	"path/filepath"
)

func init() {
	bundles = append(bundles,
		// PostgreSQL finds its own files and its other programs beside itself, so it is used through Root.
		bundle{name: "postgresql", conda: []string{"postgresql=18"}},
		// Patroni comes with the PostgreSQL of its own Debian release, which it is sure to support.
		bundle{name: "patroni", debian: []string{"patroni", "python3-etcd", "postgresql"}, depends: []string{"python3", "postgresql-"}},
	)
}

// PatroniInstall says how to run Debian's Patroni and PostgreSQL.
type PatroniInstall struct {
	// Prefix goes before each command, and sets the environment that it needs.
	Prefix []string
	// Script is Patroni, for python3 to run. Bin holds PostgreSQL's programs.
	Script, Bin string
}

// Patroni fetches Patroni, and whatever the machine lacks of Python and PostgreSQL.
func Patroni(ctx context.Context) (PatroniInstall, error) {
	prefix, root, err := Unpacked(ctx, "patroni")
	if err != nil {
		return PatroniInstall{}, err
	}
	for _, top := range []string{root, "/"} {
		if servers, _ := filepath.Glob(filepath.Join(top, "usr/lib/postgresql/*/bin/postgres")); len(servers) > 0 {
			return PatroniInstall{Prefix: prefix, Script: filepath.Join(root, "usr/bin/patroni"), Bin: filepath.Dir(servers[0])}, nil
		}
	}
	return PatroniInstall{}, errors.New("neither Patroni's packages nor the machine have a PostgreSQL server")
}
