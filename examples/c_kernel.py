"""Tune the tiles of a transpose in C: python examples/c_kernel.py (extra: kernel-tuner)"""

import numpy as np

import metaschedule as ms

SOURCE = """#include <omp.h>
float transpose(float *out, float *in, int n) {
    double began = omp_get_wtime();
    for (int y = 0; y < n; y += ROWS)
        for (int x = 0; x < n; x += COLUMNS)
            for (int i = y; i < y + ROWS; i++)
                for (int j = x; j < x + COLUMNS; j++) out[j * n + i] = in[i * n + j];
    return 1000 * (omp_get_wtime() - began);  // Kernel Tuner takes milliseconds
}"""
a = np.random.default_rng(0).random((1024, 1024), "float32")
arguments = [np.zeros_like(a), a, np.int32(len(a))]
tiles = dict.fromkeys(["ROWS", "COLUMNS"], (1, 4, 16, 64, 256))
options = {"answer": [a.T, None, None], "compiler_options": ["-O3", "-fopenmp"]}
problem = ms.from_kernel_tuner("transpose", SOURCE, a.shape, arguments, tiles, **options)

if __name__ == "__main__":
    best = ms.tune(problem, trials=12).best
    print(best.candidate.configuration, f"{best.seconds * 1e3:.2f} ms")
