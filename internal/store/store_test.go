package store

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/store/sample"
)

func heldRecords(count int) []model.Record {
	records := make([]model.Record, count)
	for n := range records {
		records[n] = sample.HeldRecord(n)
	}
	return records
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "broker.db") }

func open(t testing.TB, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func wantLoaded(t *testing.T, s *Store, want ...model.GroupRecords) {
	t.Helper()
	got, err := s.Load(t.Context())
	must(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("loaded\n%+v\nwant\n%+v", got, want)
	}
}

func wantUnavailable(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if !model.HasReason(err, model.StoreUnavailable) {
		t.Fatalf("got %v, want STORE_UNAVAILABLE", err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q lacks %q", err, phrase)
		}
	}
}

func TestSaveWorksAgainAfterAFullDisk(t *testing.T) {
	s := open(t, newPath(t))
	must(t, s.Save(sample.InShop(sample.HeldRecord(0))))
	_, err := s.db.Exec(`PRAGMA max_page_count = 1`)
	must(t, err)
	wantUnavailable(t, s.Save(sample.InShop(heldRecords(500)...)), s.path, "full", fixSpace)
	wantLoaded(t, s, sample.InShop(sample.HeldRecord(0)))

	_, err = s.db.Exec(`PRAGMA max_page_count = 100000`)
	must(t, err)
	must(t, s.Save(sample.InShop(heldRecords(500)...)))
	wantLoaded(t, s, sample.InShop(heldRecords(500)...))
}

func TestSaveFailsWhileTheFileIsGone(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	must(t, os.Rename(path, path+".moved"))
	wantUnavailable(t, s.Save(sample.InShop(sample.HeldRecord(1))), "moved, replaced or deleted")
	must(t, os.Rename(path+".moved", path))
	must(t, s.Save(sample.InShop(sample.HeldRecord(1))))
}

func TestSaveAfterClose(t *testing.T) {
	s := open(t, newPath(t))
	must(t, s.Close())
	wantUnavailable(t, s.Save(sample.InShop(sample.HeldRecord(1))), "closed")
}

func TestCommitsAreSyncedToTheLog(t *testing.T) {
	s := open(t, newPath(t))
	var journal, synchronous string
	must(t, s.db.QueryRow(`SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&journal, &synchronous))
	if journal != "wal" || synchronous != "2" {
		t.Errorf("journal_mode %s and synchronous %s, want wal and 2 (FULL)", journal, synchronous)
	}
}

func TestSavesDuringACommitShareTheNextAndCloseWaitsForThem(t *testing.T) {
	path := newPath(t)
	synctest.Test(t, func(t *testing.T) {
		s := open(t, path)
		var sizes []int
		diskReady := make(chan struct{})
		s.queue.commit = func(changes []change) error {
			<-diskReady
			sizes = append(sizes, len(changes))
			return s.commit(changes)
		}
		var calls sync.WaitGroup
		start := func(call func() error) {
			calls.Go(func() {
				if err := call(); err != nil {
					t.Error(err)
				}
			})
		}
		start(func() error { return s.Save(sample.InShop(sample.HeldRecord(0))) })
		synctest.Wait()
		for n := 1; n < 1000; n++ {
			start(func() error { return s.Save(sample.InShop(sample.HeldRecord(n))) })
		}
		synctest.Wait()
		start(s.Close)
		synctest.Wait()
		close(diskReady)
		calls.Wait()
		if !reflect.DeepEqual(sizes, []int{1, 999}) {
			t.Errorf("commits carried %v saves, want [1 999]", sizes)
		}
	})
	wantLoaded(t, open(t, path), sample.InShop(heldRecords(1000)...))
}

func BenchmarkLoneSave(b *testing.B) {
	s := open(b, newPath(b))
	for n := 0; b.Loop(); n++ {
		must(b, s.Save(sample.InShop(sample.HeldRecord(n))))
	}
}

// BenchmarkBareFsync is the floor for BenchmarkLoneSave on the same disk.
func BenchmarkBareFsync(b *testing.B) {
	file, err := os.Create(newPath(b))
	must(b, err)
	defer file.Close()
	page := make([]byte, 4096)
	for b.Loop() {
		_, err := file.WriteAt(page, 0)
		must(b, err)
		must(b, file.Sync())
	}
}

func BenchmarkThousandConcurrentSaves(b *testing.B) {
	s := open(b, newPath(b))
	commits := 0
	s.queue.commit = func(changes []change) error {
		commits++
		return s.commit(changes)
	}
	for b.Loop() {
		var saves sync.WaitGroup
		for n := range 1000 {
			saves.Go(func() {
				if err := s.Save(sample.InShop(sample.HeldRecord(n))); err != nil {
					b.Error(err)
				}
			})
		}
		saves.Wait()
	}
	b.ReportMetric(float64(commits)/float64(b.N), "commits/op")
}
