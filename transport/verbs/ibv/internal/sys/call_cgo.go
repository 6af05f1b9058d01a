//go:build linux && cgo && (amd64 || arm64 || loong64 || ppc64le || riscv64)

package sys

/*
#cgo LDFLAGS: -ldl
#cgo noescape rr_call
#cgo nocallback rr_call
#cgo noescape rr_call3
#cgo nocallback rr_call3

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Every function that we call takes integers and pointers only, which these
// architectures pass in registers. So two prototypes serve for all of them.
typedef uintptr_t word;
typedef struct { word value; int error; } rr_result;

static rr_result rr_call(word f, word a, word b, word c, word d, word e) {
	rr_result r;
	errno = 0;
	r.value = ((word (*)(word, word, word, word, word))f)(a, b, c, d, e);
	r.error = errno;
	return r;
}

static int rr_call3(word f, word a, word b, word c) {
	return ((int (*)(word, word, word))f)(a, b, c);
}

// dlerror belongs to the thread, so it is read within the same call.
static void *rr_open(const char *name, char **why) {
	void *lib = dlopen(name, RTLD_NOW);
	if (!lib)
		*why = strdup(dlerror());
	return lib;
}
*/
import "C"

import (
	"errors"
	"syscall"
	"unsafe"
)

// open loads a library and returns a function that finds its symbols, or 0.
func open(library string) (lookup func(symbol string) uintptr, err error) {
	name := C.CString(library)
	defer C.free(unsafe.Pointer(name))
	var why *C.char
	lib := C.rr_open(name, &why)
	if lib == nil {
		defer C.free(unsafe.Pointer(why))
		return nil, errors.New(C.GoString(why))
	}
	return func(symbol string) uintptr {
		name := C.CString(symbol)
		defer C.free(unsafe.Pointer(name))
		return uintptr(C.dlsym(lib, name))
	}, nil
}

// Built reports whether this build can load the libraries.
const Built = true

func call5(f uintptr, a [5]uintptr) (uintptr, syscall.Errno) {
	r := C.rr_call(C.word(f), C.word(a[0]), C.word(a[1]), C.word(a[2]), C.word(a[3]), C.word(a[4]))
	return uintptr(r.value), syscall.Errno(r.error)
}

func call3(f, a, b, c uintptr) int {
	return int(C.rr_call3(C.word(f), C.word(a), C.word(b), C.word(c)))
}
