package report

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/starttime"
)

var samplePath = flag.String("sample", "", "Write a sample page to this path")

func TestHostileNamesStayText(t *testing.T) {
	const name = "\"></svg><script>alert(1)</script>\x1b[2J\u202e"
	nodes := []nodeStart{
		{name: "a", pool: name, daemons: []daemonStart{agent(name, 10)}},
		{name: "b", pool: name, daemons: []daemonStart{doubted(name, starttime.PodReplaced)}},
	}
	r := &report{EarlyPods: countEarly(audit.Outcome{Early: map[workloads.Ref][]audit.EarlyPod{
		{Namespace: name, Kind: name, Name: name}: {{Name: name, Node: "a", Agent: name}},
	}}, nodes)}
	r.Warnings = []string{name}
	r.addNodes(nodes)

	for _, format := range []string{"", "json", "yaml", "html"} {
		text, err := output.Render(r, format, &output.Screen{})
		require.NoError(t, err)
		assert.NotContains(t, text, "\x1b", format)
		assert.NotContains(t, text, "\u202e", format)
	}
	text, err := r.HTML()
	require.NoError(t, err)
	assert.NotContains(t, text, "<script")
	assert.Contains(t, text, "&lt;/svg&gt;&lt;script&gt;alert(1)")
}

func TestAnAxisCoversItsBarsWithRoundTicks(t *testing.T) {
	for longest, want := range map[int][]int{1: {0}, 28: {0, 5, 10, 15, 20, 25}, 100: {0, 30, 60, 90}, 400: {0, 120, 240, 360}} {
		span, ticks := axis(longest)
		assert.Equal(t, want, ticks)
		assert.GreaterOrEqual(t, span, longest)
	}
}

func TestThePageIsSelfContained(t *testing.T) {
	text, err := sampleReport().HTML()
	require.NoError(t, err)
	if *samplePath != "" {
		require.NoError(t, os.WriteFile(*samplePath, []byte(text), 0o600))
	}
	assert.NotRegexp(t, `<script|<link|src=|href=|url\(|@import|://|ZgotmplZ|NaN|width="-`, text)
	for _, want := range []string{"<svg", "prefers-color-scheme: dark", ">estimate<", "nvidia-device-plugin most often finishes last", "as in a rollout"} {
		assert.Contains(t, text, want)
	}
}

// sampleReport is of a made-up cluster with three pools.
func sampleReport() *report {
	random := rand.New(rand.NewPCG(1, 2))
	common := []daemonStart{timed("kube-proxy", 9), agent("cilium", 24), timed("node-exporter", 7), agent("ebs-csi-node", 14), timed("fluent-bit", 19)}
	r := &report{Time: metav1.NewTime(at(0))}
	var nodes []nodeStart
	early := map[workloads.Ref][]audit.EarlyPod{}
	for _, p := range []struct {
		name, workload string
		nodes          int
		extra          []daemonStart
	}{
		{"general", "checkout", 84, []daemonStart{agent("istio-cni-node", 21), agent("ztunnel", 33)}},
		{"batch", "thumbnails", 37, []daemonStart{agent("node-local-dns", 11)}},
		{"gpu", "ranker", 12, []daemonStart{timed("dcgm-exporter", 58), agent("nvidia-device-plugin", 112)}},
	} {
		for i := range p.nodes {
			node := nodeStart{name: fmt.Sprintf("%s-%d", p.name, i), pool: p.name, readyKnown: true}
			for _, d := range slices.Concat(common, p.extra) {
				// Those after the CNI get their pod once the node is Ready.
				d.Created = node.ready
				d.Ready += d.Created + after(int(d.Ready.Seconds()*random.ExpFloat64()/4))
				if d.name.Name == "cilium" {
					node.ready = d.Ready + after(2)
				}
				if d.name.Name == "fluent-bit" && i%9 == 8 {
					d = doubted("fluent-bit", starttime.PodReplaced)
				}
				node.daemons = append(node.daemons, d)
			}
			nodes = append(nodes, node)

			last := node.daemons[len(node.daemons)-1]
			agentsReady, _ := node.agentsReady()
			for _, opens := range []int{int(node.ready.Seconds()), int(agentsReady.Seconds())} {
				r.Estimates.add(podStart{pullFrom: after(opens), pullUntil: after(opens + 5 + random.IntN(20))}, after(opens), agentsReady)
			}
			if i%3 == 0 && p.name != "gpu" {
				ref := workloads.Ref{Namespace: "shop", Kind: "Deployment", Name: p.workload}
				early[ref] = append(early[ref], audit.EarlyPod{Name: node.name, Node: node.name, Agent: last.name.Name, GapSeconds: int((last.Ready - node.ready).Seconds())})
			}
		}
	}
	r.addNodes(nodes)
	r.EarlyPods = countEarly(audit.Outcome{Checked: 2874, InDoubt: 61, Early: early}, nodes)
	return r
}
