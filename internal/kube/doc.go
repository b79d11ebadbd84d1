// Package kube holds what any part needs of Kubernetes' libraries: typed event handlers, readings of common
// objects, and a bridge to the libraries of 1.34, which the SIG build uses. Files tagged k8s134 are that bridge.
package kube
