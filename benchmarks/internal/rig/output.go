package rig

import (
	"encoding/json"
	"os"
	"path/filepath"
)

// WriteJSON saves a value as indented JSON.
func WriteJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

// MakeOut fails before the long work, not after it.
func MakeOut(dir string) error {
	if dir == "" {
		return nil
	}
	return os.MkdirAll(dir, 0o755)
}

// LogIn names a log in the output directory, if there is one.
func LogIn(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}
