package upstream

import (
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/daemongate/daemongate/internal/kube"
)

// Fault: the scheduler keeps a set of allocated devices, and no count. If two claims had one
// device and one gives it back, the device counts as free, and is offered to every later pod.
// Ends with: no version yet.

// CountDevicesAgain has the scheduler count the claim's devices as allocated, by showing it the claim without them for an instant.
func CountDevicesAgain(handle kube.Handle, claim *resourcev1.ResourceClaim) {
	claims, emptied := handle.SharedDRAManager().ResourceClaims(), claim.DeepCopy()
	emptied.Status.Allocation = nil
	// If the claim has changed meanwhile, the pod's next try ends up here again.
	if claims.AssumeClaimAfterAPICall(emptied) == nil {
		claims.AssumedClaimRestore(claim.Namespace, claim.Name)
	}
}
