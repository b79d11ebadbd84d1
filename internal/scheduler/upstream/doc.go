// Package upstream works around faults of kube-scheduler, a file for each.
// Each file says which version of Kubernetes fixes its fault. Delete the file once we build on that version.
package upstream
