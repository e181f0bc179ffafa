package volumes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Seal is a seal that is in force.
type Seal struct {
	Volume string
	Pods   []string
	Remedy string
}

// Seals lists the seals that any process has recorded. A record that cannot be read is an error.
func Seals(runDir string) (seals []Seal, err error) {
	records, problems := loadAll[sealRecord](files(runDir), sealRecords)
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if r := records[key]; r.Stage != emptied {
			seals = append(seals, Seal{r.Volume, r.Pods, r.remedy()})
		}
	}
	if len(problems) > 0 {
		err = errors.New(strings.Join(problems, "; "))
	}
	return seals, err
}

// Unseal takes an operator's word that the storage refuses this node's writes to a volume.
func Unseal(hostRoot, runDir, volume string) error {
	records, _ := loadAll[sealRecord](files(runDir), sealRecords) // What cannot be read is not opened.
	var others []string
	found := false
	for key, r := range records {
		switch {
		case r.Stage == emptied:
		case r.Volume != volume:
			others = append(others, r.Volume)
		default:
			r.Stage, found = emptied, true
			if err := files(runDir).save(sealRecords, key, r); err != nil {
				return err
			}
			if err := r.open(hostRoot, key); err != nil {
				return err
			}
		}
	}
	switch slices.Sort(others); {
	case found:
		return nil
	case len(others) == 0:
		return fmt.Errorf("%s has no record of a sealed volume", runDir)
	}
	return fmt.Errorf("no volume %q is sealed on this node; these are: %s", volume, strings.Join(others, ", "))
}
