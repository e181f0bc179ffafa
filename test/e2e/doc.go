// Package e2e holds the scenarios: each breaks a real cluster in the lab and
// judges what its workloads did. docs/lab.md says how to run and add them.
package e2e
