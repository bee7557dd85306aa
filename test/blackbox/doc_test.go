// Package blackbox tests the broker's promises through the real server, the
// real AWS SDK and the simulator, on a clock that the test drives.
package blackbox
