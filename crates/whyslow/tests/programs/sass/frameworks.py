"""Launches kernels as a framework does, and prints what they computed. Usage: frameworks.py torch|triton|cupy.

`copy_items` and PyTorch's `neg` read and write ITEMS floats once each.
"""

import sys

ITEMS = 4096


def with_torch():
    import torch

    values = torch.arange(ITEMS, dtype=torch.float32).cuda()
    square = (values % 5).reshape(64, 64)
    print(torch.neg(values).cpu().sum(), values.sum(), square.softmax(1).max(), square.sort().values[5, 40])
    print((square @ square).sum(), (square.half() @ square.half()).float().sum())


def with_triton():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def copy_items(source, target):
        places = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(target + places, tl.load(source + places))

    @triton.jit
    def multiply(left, right, product):
        side = tl.arange(0, 64)
        total = tl.zeros((64, 64), tl.float32)
        for k in range(0, 512, 64):
            rows = tl.load(left + side[:, None] * 512 + k + side[None, :])
            total += tl.dot(rows, tl.load(right + (k + side[:, None]) * 64 + side[None, :]))
        tl.store(product + side[:, None] * 64 + side[None, :], total)

    source, target = torch.arange(ITEMS, dtype=torch.float32).cuda(), torch.zeros(ITEMS).cuda()
    copy_items[(ITEMS // 1024,)](source, target)
    print(target.cpu().sum())
    matrix = (torch.arange(64 * 512) % 7).half().cuda()
    multiply[(1,)](matrix, matrix, target)
    print(target.cpu().double().sum())


def with_cupy():
    import cupy
    import numpy

    source, target = cupy.asarray(numpy.arange(ITEMS, dtype="f")), cupy.empty(ITEMS, dtype="f")
    code = """extern "C" __global__ void copy_items(const float *source, float *target) {
        target[blockIdx.x * 256 + threadIdx.x] = source[blockIdx.x * 256 + threadIdx.x];
    }"""
    cupy.RawKernel(code, "copy_items")((ITEMS // 256,), (256,), (source, target))
    print((target * 2).sum())


{"torch": with_torch, "triton": with_triton, "cupy": with_cupy}[sys.argv[1]]()
