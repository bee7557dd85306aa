//go:build kubelet

package kubelet

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/tgbroker/tgbroker/test/rig"
)

const nodeName = "node-1"

// kernelModules are those that the guest needs and its kernel lacks, in an order in which they load.
var kernelModules = []string{
	"virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci", "failover", "net_failover", "virtio_net", "veth", "overlay",
}

// startControlPlane runs it outside the guest, at native speed.
func startControlPlane(t *testing.T) rig.Cluster {
	// Aggregator routing sends a webhook's calls to a pod, and not to its Service's address, which leads nowhere.
	cluster := rig.StartClusterAt(t, apiServerIP+":443", "--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP")
	common := []string{"--kubeconfig", rig.WriteFile(t, t.TempDir(), "kubeconfig", cluster.Kubeconfig("")), "--leader-elect=false", "--secure-port=0"}
	rig.Spawn(t, nil, rig.Peer(t, "kube-scheduler"), common...).Quiet = true
	rig.Spawn(t, nil, rig.Peer(t, "kube-controller-manager"), append(common, "--root-ca-file", cluster.CAFile, "--flex-volume-plugin-dir", t.TempDir())...).Quiet = true
	return cluster
}

// makeDisk returns the guest's root file system.
func makeDisk(t *testing.T, kubeconfig string) string {
	root, disk := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	rig.Output(t, nil, "cp", "-a", filepath.Join(*packagesDir, "root")+"/.", rig.ProjectPath(t, "test/kubelet/guest")+"/.", *imagesDir, root)
	rig.Output(t, nil, "cp", rig.Peer(t, "kubelet"), filepath.Join(root, "usr/bin"))
	rig.WriteFile(t, filepath.Join(root, "etc"), "kubeconfig", kubeconfig)
	rig.Must(t, os.Mkdir(filepath.Join(root, "modules"), 0o755))
	for i, module := range kernelModules {
		copied := filepath.Join(root, "modules", fmt.Sprintf("%02d-%s.ko", i, module))
		rig.Output(t, nil, "find", filepath.Join(*packagesDir, "kernel"), "-name", module+".ko", "-exec", "cp", "{}", copied, ";")
		if _, err := os.Stat(copied); err != nil {
			t.Fatalf("the kernel's package has no %s.ko; the guest is made for Debian 12", module)
		}
	}
	rig.Output(t, nil, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, disk, "3G")
	rig.Must(t, os.RemoveAll(root))
	return disk
}

// startNode boots the guest under software emulation, which needs no KVM. It returns once the node is ready.
func startNode(t *testing.T, cluster rig.Cluster) {
	began := time.Now()
	kernels, err := filepath.Glob(filepath.Join(*packagesDir, "kernel/boot/vmlinuz-*"))
	if err != nil || len(kernels) != 1 {
		t.Fatalf("want one kernel, got %q, %v", kernels, err)
	}
	usr := filepath.Join(*packagesDir, "qemu/usr")
	libraries := filepath.Join(usr, "lib/x86_64-linux-gnu")
	qemu := rig.Spawn(t, []string{"LD_LIBRARY_PATH=" + libraries, "QEMU_MODULE_DIR=" + filepath.Join(libraries, "qemu")}, filepath.Join(usr, "bin/qemu-system-x86_64"),
		"-L", filepath.Join(usr, "share/qemu"), "-L", filepath.Join(usr, "share/seabios"),
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-machine", "q35", "-accel", "tcg,tb-size=1024", "-cpu", "Westmere", "-m", "3G",
		"-drive", "id=disk,if=none,format=raw,cache=unsafe,file="+makeDisk(t, cluster.Kubeconfig("")), "-device", "nvme,drive=disk,serial=disk",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+tap, "-device", "virtio-net-pci,netdev=net,romfile=",
		"-kernel", kernels[0], "-append", "init=/init root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable no_timer_check")
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		t.Logf("the guest's console:\n%s", qemu.Stdout.String())
		if !qemu.Exited() {
			t.Logf("the end of the kubelet's log:\n%s", inGuest(t, "tail -n 30 /var/log/kubelet.log"))
		}
	})
	await(t, "the node is ready", func() bool {
		if qemu.Exited() {
			t.Fatal("QEMU has ended")
		}
		return nodeStatus(t, cluster) == core.ConditionTrue
	})
	t.Logf("the node is ready after %v", time.Since(began).Round(time.Second))
}

// nodeStatus returns the node's Ready condition, or nothing before it has registered.
func nodeStatus(t *testing.T, cluster rig.Cluster) core.ConditionStatus {
	var nodes core.NodeList
	rig.Must(t, json.Unmarshal([]byte(cluster.Get("/api/v1/nodes")), &nodes))
	for _, node := range nodes.Items {
		for _, condition := range node.Status.Conditions {
			if condition.Type == core.NodeReady {
				return condition.Status
			}
		}
	}
	return ""
}

// inGuest runs a shell command as root on the node, and returns all that it prints.
func inGuest(t *testing.T, command string) string {
	conn, err := net.DialTimeout("tcp", nodeIP+":23", 30*time.Second)
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	_, err = fmt.Fprintf(conn, "exec 2>&1\n%s\nexit\n", command)
	rig.Must(t, err)
	output, err := io.ReadAll(conn)
	rig.Must(t, err)
	return string(output)
}
