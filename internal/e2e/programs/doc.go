// Package programs tests the examples, and installing from outside the checkout. It is apart
// from package e2e so that it can build while that waits for brokers.
package programs
