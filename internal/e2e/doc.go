// Package e2e holds the tests that span packages: other clients, failing
// clusters, the examples, the docs and the module as users get it.
package e2e
