// Writes a CPU profile with labels, and two heap profiles.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"time"
)

var kept [][]byte

func square(value int) int { return value * value }

//go:noinline
func spin() (sum int) {
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
		for turn := 0; turn < 100000; turn++ {
			sum += square(turn) / (sum%7 + 8)
		}
	}
	return
}

//go:noinline
func early() { kept = [][]byte{make([]byte, 3<<20)} }

//go:noinline
func late() { kept = [][]byte{make([]byte, 5<<20)} }

func writeHeap(name string) {
	runtime.GC()
	file, _ := os.Create(name)
	pprof.WriteHeapProfile(file)
}

func main() {
	runtime.MemProfileRate = 1
	early()
	writeHeap("early")
	late()
	writeHeap("late")
	file, _ := os.Create("cpu")
	pprof.StartCPUProfile(file)
	pprof.Do(context.Background(), pprof.Labels("job", "spinning"), func(context.Context) { spin() })
	pprof.StopCPUProfile()
}
