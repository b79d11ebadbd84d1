package cluster

import "syscall"

// Ctrl-C goes to us alone, so that we stop the children in order; if we are killed, so are they.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
