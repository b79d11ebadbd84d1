// Package upstream works around faults of kube-scheduler, a file for each.
// Each file says which version of Kubernetes ends its fault. Delete it once we build on that version.
package upstream
