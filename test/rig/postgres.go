package rig

import (
	"context"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// PostgresPassword must show in no output.
const PostgresPassword = "password-of-the-store"

// Postgres is a real PostgreSQL server on loopback.
type Postgres struct {
	Addr   string
	t      testing.TB
	dir    string
	server *Process
}

// StartPostgres needs initdb and postgres on PATH.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	dir, err := os.MkdirTemp("", "tgbroker-pg-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	p := &Postgres{Addr: FreeAddr(t), t: t, dir: dir}
	Must(t, os.Chmod(dir, 0o777))
	Must(t, os.WriteFile(filepath.Join(dir, "password"), []byte(PostgresPassword), 0o644))
	if init := p.spawn("initdb", "-D", "data", "-U", "broker", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"); init.Wait() != 0 {
		t.Fatalf("initdb failed: %s", init.Stderr.String())
	}
	p.Start()
	t.Cleanup(p.Crash)
	return p
}

// spawn runs the program as someone other than root, which PostgreSQL insists on.
func (p *Postgres) spawn(program string, args ...string) *Process {
	path, err := exec.LookPath(program)
	if err != nil {
		p.t.Fatalf("%s is not on PATH; `make tools` installs it", program)
	}
	cmd := exec.Command(path, args...)
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		Must(p.t, err)
		// A user namespace keeps root's right to read a checkout in a private folder.
		if unshare := []string{"--user", "--map-user=" + nobody.Uid}; exec.Command("unshare", append(unshare, "true")...).Run() == nil {
			cmd = exec.Command("unshare", append(append(unshare, path), args...)...)
		} else {
			id, _ := strconv.Atoi(nobody.Uid) // It is a number on Unix.
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}}
		}
	}
	cmd.Dir = p.dir
	return start(p.t, nil, cmd)
}

// Start starts the server again after Crash.
func (p *Postgres) Start() {
	_, port, _ := net.SplitHostPort(p.Addr)
	p.server = p.spawn("postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "")
	p.server.Await("PostgreSQL answers", func() bool { return p.TryExec("SELECT 1") == nil })
}

// Crash stops the server with no checkpoint, as a power cut would.
func (p *Postgres) Crash() {
	p.server.Signal(syscall.SIGQUIT)
	p.server.Wait()
}

// URL leads to the server, or through whatever listens at via.
func (p *Postgres) URL(via ...string) string {
	return "postgres://broker:" + PostgresPassword + "@" + append(via, p.Addr)[0] + "/postgres?sslmode=disable"
}

// TryExec runs SQL on a connection of its own.
func (p *Postgres) TryExec(sql string) error {
	conn, err := pgx.Connect(context.Background(), p.URL())
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	_, err = conn.Exec(context.Background(), sql)
	return err
}

// Empty drops every table.
func (p *Postgres) Empty() { Must(p.t, p.TryExec("DROP SCHEMA public CASCADE; CREATE SCHEMA public")) }
