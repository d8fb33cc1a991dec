package shovel

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/warren/warren/internal/atomicfile"
	"github.com/warren/warren/internal/lines"
)

const stateVersion = 1

// state is the state file's content. A value stays raw, so that one which this
// version cannot read survives the next write.
type state struct {
	Version int            `json:"version"`
	Shovels []storedShovel `json:"shovels"`
}

type storedShovel struct {
	VHost string          `json:"vhost"`
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

func readState(path string) ([]storedShovel, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(data) == 0) {
		return nil, nil
	}
	if err == nil {
		data, err = lines.Decode(data)
	}
	var s state
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if s.Version != stateVersion && (err == nil || s.Version != 0) {
		err = fmt.Errorf("it has version %d, and this program reads version %d", s.Version, stateVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("read the state file %s: %w", path, err)
	}
	return s.Shovels, nil
}

func writeState(path string, shovels []storedShovel) error {
	data, err := json.MarshalIndent(state{Version: stateVersion, Shovels: shovels}, "", "  ")
	if err == nil {
		err = atomicfile.Write(path, append(data, '\n'))
	}
	if err != nil {
		return fmt.Errorf("write the state file %s: %w", path, err)
	}
	return nil
}
