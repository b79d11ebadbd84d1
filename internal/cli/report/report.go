package report

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/starttime"
)

var (
	_ output.Report = (*report)(nil)
	_ output.Page   = (*report)(nil)
)

// report is the command's JSON, which only gains fields. No list is null.
type report struct {
	session.Origin
	Time metav1.Time `json:"time"`
	totals
	// LeftOut has each node that is not in AllReady once, under one reason.
	LeftOut   []omission `json:"leftOut"`
	Pools     []pool     `json:"pools"`
	EarlyPods earlyPods  `json:"earlyPods"`
	Estimates estimates  `json:"estimates"`
}

// totals are the figures that the cluster and each pool both have.
type totals struct {
	Nodes     int    `json:"nodes"`
	NodeReady spread `json:"nodeReady"`
	// AllReady is the time until a node's last DaemonSet was Ready, over the nodes where the timestamps prove this for every DaemonSet.
	AllReady spread  `json:"allReady"`
	Waiting  waiting `json:"waiting"`
}

// spread has the percentiles of a time that counts from a node's joining. Both are 0 if Nodes is 0.
type spread struct {
	Nodes int `json:"nodes"`
	P50   int `json:"p50Seconds"`
	P95   int `json:"p95Seconds"`
}

// waiting is the time from a node's joining until its last agent, summed over the nodes where the time of each agent is proven.
type waiting struct {
	Nodes   int `json:"nodes"`
	Seconds int `json:"nodeSeconds"`
}

type omission struct {
	Reason     starttime.Doubt `json:"reason"`
	Nodes      int             `json:"nodes"`
	DaemonSets []string        `json:"daemonSets"`
}

type pool struct {
	// Name is empty for the nodes that have no pool label.
	Name string `json:"name"`
	totals
	// Last is the DaemonSet that finishes last on the most nodes, or empty.
	Last string `json:"last"`
	// DaemonSets are in the order in which they turn Ready.
	DaemonSets []daemonSet `json:"daemonSets"`
}

type daemonSet struct {
	// Name is namespace/name.
	Name string `json:"name"`
	// IsAgent says that some running pod needs it.
	IsAgent bool   `json:"isAgent"`
	Created spread `json:"podCreated"`
	Ready   spread `json:"ready"`
	LeftOut int    `json:"nodesLeftOut"`
	LastOn  int    `json:"lastOnNodes"`
}

type earlyPods struct {
	Checked    int     `json:"podsChecked"`
	Pods       int     `json:"pods"`
	CannotTell int     `json:"cannotTell"`
	ByAgent    []tally `json:"byAgent"`
	ByPool     []tally `json:"byPool"`
	ByWorkload []tally `json:"byWorkload"`
}

type tally struct {
	Name       string `json:"name"`
	Pods       int    `json:"pods"`
	LongestGap int    `json:"longestGapSeconds"`
}

// estimates are not measurements: they replay the pods that waited for a new node.
type estimates struct {
	Pods        int    `json:"podsConsidered"`
	PerPodNeeds saving `json:"perPodNeeds"`
	Prepull     saving `json:"prepull"`
}

type saving struct {
	Pods    int `json:"pods"`
	Seconds int `json:"podSeconds"`
}
