// Needs all that Go's runtime asks of a system: growing stacks, preemption by signal, faults, timers and children.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

//go:noinline
func descend(depth int) int {
	var frame [32]int
	if frame[depth%32] = depth; depth == 0 {
		return 0
	}
	return descend(depth-1) + frame[depth%32]
}

//go:noinline
func dereference(pointer *int) (result any) {
	defer func() { result = recover() }()
	return *pointer
}

// Only a signal can take the processor from this loop.
//
//go:noinline
func spin(stop *int32) {
	for atomic.LoadInt32(stop) == 0 {
	}
}

func main() {
	sums := make(chan int)
	for worker := 0; worker < 8; worker++ {
		go func() { sums <- descend(2000) }()
	}
	total := 0
	for worker := 0; worker < 8; worker++ {
		total += <-sums
	}
	fmt.Println(total, dereference(nil))

	var stop int32
	go spin(&stop)
	time.Sleep(time.Millisecond)
	runtime.GC()
	atomic.StoreInt32(&stop, 1)

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	syscall.Kill(os.Getpid(), syscall.SIGUSR1)
	fmt.Println(<-signals)

	if len(os.Args) > 1 {
		output, err := exec.Command(os.Args[1], os.Args[2:]...).Output()
		fmt.Println(string(output), err)
	}
	os.Exit(6)
}
