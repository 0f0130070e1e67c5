package conform

import "syscall"

// dieWithParent covers a conform that is itself killed, and cannot clean up.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
