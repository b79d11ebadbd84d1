package cluster

import "syscall"

// childAttributes keeps Ctrl-C from the child, so that Stop can end the children in order. The child dies if this process is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
