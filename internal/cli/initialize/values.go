package initialize

import (
	"github.com/daemongate/daemongate/internal/cli/preflight"
)

// valuesFor returns the values file.
func valuesFor(c *cluster) string {
	d := &document{}
	d.comment(0, "daemongate's values for this cluster, Kubernetes "+c.version+". Nothing here deletes or evicts. Next:")
	d.lines(0, "#   ", `helm install daemongate manifests/chart -n daemongate-system --create-namespace --wait \
  -f values.yaml --set image.repository=YOUR_IMAGE
kubectl daemongate preflight`)

	d.section("From the cluster's version and API groups, which `helm template` cannot see. GKE and OpenShift get settings of their own.")
	d.line(0, "platform: "+c.platform)
	writeRouting(d, c.Engine)
	writeAutoscalers(d, c)
	writeArgs(d, c)

	d.section("daemongate cannot gate its own pods, and preflight will say so. Give it a nodeSelector for a pool that keeps its taint, " +
		"or put it on the host's network, where each replica needs its own node and opens a port.")
	d.line(0, "# hostNetwork: true")
	for _, finding := range c.Findings {
		d.section("To do elsewhere, for " + finding.ID + ": " + finding.Problem + " " + finding.Cure)
	}
	return d.text.String()
}

func writeRouting(d *document, engine preflight.Engine) {
	switch engine {
	case preflight.AdmissionPolicy:
		d.section("The cluster has MutatingAdmissionPolicy, so new pods in every namespace are routed to daemongate. " +
			"While it is down they go to the default scheduler, ungated.")
		d.lines(0, "", "routing:\n  enabled: true\n  wholeCluster: true")
	case preflight.Kyverno:
		d.section("The cluster has no MutatingAdmissionPolicy, so Kyverno routes new pods to daemongate. What that lacks:")
		d.comment(0, "- Nothing falls back. Routed pods stay Pending while daemongate is down, and cannot be created while Kyverno is.")
		d.comment(0, "- Cluster-critical pods are not gated, nor are kube-system and the rest of routing.excludeNamespaces. preflight names those that need an agent.")
		d.lines(0, "", "routing:\n  enabled: true\n  engine: Kyverno\n  allNamespaces: true\n  daemonSets: true")
	case preflight.NoEngine:
		d.section("The cluster has neither MutatingAdmissionPolicy nor Kyverno 1.17 or later, so no pod is routed. What that lacks:")
		d.comment(0, "- Only pods with `schedulerName: daemongate` in their template are gated. They stay Pending while daemongate is down.")
		d.comment(0, "- A pool needs its taint while any other workload could run there. preflight names those, but nothing stops a new one.")
		d.comment(0, "Run init again once you have Kyverno, the beta API, or Kubernetes 1.36.")
		d.lines(0, "", "routing:\n  enabled: false")
	}
}

func writeAutoscalers(d *document, c *cluster) {
	if c.Karpenter {
		d.section("The cluster has Karpenter NodePools. Run daemongate on nodes that Karpenter does not manage.")
		d.line(0, "karpenter:")
		d.comment(1, "Karpenter cannot drain pods towards a node whose agents are not ready.")
		d.line(1, "brake: true")
		d.comment(1, "This would delete a new node whose agent never came up. Try it with dryRun: true first.")
		d.line(1, "replaceStuckNodes: false")
	}
	if c.ClusterAutoscaler {
		d.section("The cluster has Cluster Autoscaler. Placeholders make a node whose agents are not ready look full to it. " +
			"They are always Pending, so leave the namespace daemongate-placeholders out of such alerts.")
		d.lines(0, "", "clusterAutoscaler:\n  placeholders: true")
	}
	if !c.Karpenter && !c.ClusterAutoscaler {
		d.section("No Karpenter NodePool or Cluster Autoscaler was found. The defaults cover either, should you add one.")
	}
}
