package config

import "strings"

// A Change is one step of a migration, which lets a document that a release accepted be
// decoded as it would be written today.
type Change struct {
	// Path is a key, after those that lead to it and a dot each. It stands for every
	// item of a list on the way.
	Path string
	// Value, if set, is the key's value that becomes To. Otherwise the key itself does.
	Value, To string
}

// Migrate makes the changes, in order. Errors still name a key as the document has it.
func (n *Node) Migrate(changes []Change) {
	for _, c := range changes {
		n.visit(strings.Split(c.Path, "."), func(found *Node) {
			switch {
			case c.Value == "":
				found.renamed = c.To
			case fold(found.text) == fold(c.Value):
				found.text = c.To
			}
		})
	}
}

func (n *Node) visit(path []string, f func(*Node)) {
	if len(path) == 0 {
		f(n)
		return
	}
	for _, item := range n.items {
		switch {
		case n.kind == list:
			item.visit(path, f)
		case fold(item.name()) == fold(path[0]):
			item.visit(path[1:], f)
		}
	}
}

// name is the key by which a value is decoded.
func (n *Node) name() string {
	if n.renamed != "" {
		return n.renamed
	}
	return n.Key
}
