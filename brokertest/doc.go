// Package brokertest gives a test a real RabbitMQ with streams on loopback.
//
// [Shared] is for most tests: one node serves all tests and test processes,
// each test in a virtual host of its own. [New] and [Start] give a private
// broker or cluster, whose nodes can be killed, paused and restarted. A [Proxy]
// breaks, stalls and delays connections.
//
// The broker is the first of these that is available:
//
//  1. the one that WARREN_TEST_URL names, with WARREN_TEST_AMQP_URL and
//     WARREN_TEST_MANAGEMENT_URL (for Shared only);
//  2. rabbitmq-server 3.13 or later on PATH;
//  3. Docker, if the tests import the package brokertest/docker (untested);
//  4. conda-forge's rabbitmq-server, installed once into the user's cache
//     directory by micromamba, mamba or conda.
//
// WARREN_TEST_VERSION asks for one version, such as 3.13.7.
//
// Only one broker set, the shared one or a private one, is in use at a time for
// each user of the machine. Callers wait their turn in order of arrival, so a test
// must not ask for a second set while it or its parent holds one, and must call
// t.Parallel before it asks for any. Both mistakes are reported.
//
// Nodes belong to a keeper process, which is the test binary started again. It
// ends them and removes their data when their users are gone, also after a
// panic or kill -9. The shared node stays for 3 seconds more, or for
// WARREN_TEST_LINGER (such as 10m), unless a private broker is wanted. While
// tests are waiting for it, it stays through a private broker's time too.
package brokertest
