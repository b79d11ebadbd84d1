// Package starttime holds all reasoning from timestamps: did a pod start before an agent, and has an agent ever been ready?
// Kubernetes keeps only each condition's last change, so the honest answer is often that they cannot tell.
package starttime
