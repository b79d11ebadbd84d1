package follow

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
)

var oldestServer = version.MajorMinor(1, 34)

// isTooNew reports whether the API server is more than one minor version ahead, which Kubernetes' skew policy forbids.
func isTooNew(info *apiversion.Info, binary *version.Version) bool {
	server, err := servedVersion(info)
	return err == nil && server.GreaterThan(version.MajorMinor(binary.Major(), binary.Minor()+1))
}

func servedVersion(info *apiversion.Info) (*version.Version, error) {
	reported := info.GitVersion
	if info.EmulationMajor != "" && info.EmulationMinor != "" {
		// A server that emulates serves the APIs of that version.
		reported = info.EmulationMajor + "." + info.EmulationMinor
	}
	server, err := version.ParseGeneric(reported)
	if err != nil {
		return nil, fmt.Errorf("cannot read the API server's version %q: %w", reported, err)
	}
	return version.MajorMinor(server.Major(), server.Minor()), nil
}

// emulationFor returns the version to emulate for this API server, or "" if the binary's own will do.
func emulationFor(info *apiversion.Info, binary *version.Version) (string, error) {
	server, err := servedVersion(info)
	if err != nil {
		return "", err
	}
	switch {
	case server.LessThan(oldestServer):
		return "", fmt.Errorf("the API server is Kubernetes %s, but daemongate needs %s or later: upgrade the cluster first", server, oldestServer)
	case server.LessThan(version.MajorMinor(binary.Major(), binary.Minor())):
		return server.String(), nil
	}
	return "", nil
}
