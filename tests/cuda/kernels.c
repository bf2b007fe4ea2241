/* Functions of cuBLAS and cudart that PyTorch's models call. Each succeeds and computes nothing. */
#define DOES_NOTHING(name)                                                                         \
    int name(void)                                                                                 \
    {                                                                                              \
        return 0;                                                                                  \
    }

/* For those whose first argument receives a handle. */
#define MAKES_HANDLE(name)                                                                         \
    int name(void **handle)                                                                        \
    {                                                                                              \
        *handle = (void *)name;                                                                    \
        return 0;                                                                                  \
    }

MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasLtDestroy)
DOES_NOTHING(cublasLtMatmul)
DOES_NOTHING(cublasLtMatmulDescDestroy)
DOES_NOTHING(cublasLtMatmulDescSetAttribute)
DOES_NOTHING(cublasLtMatmulPreferenceDestroy)
DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
DOES_NOTHING(cublasLtMatrixLayoutDestroy)
DOES_NOTHING(cublasLtMatrixLayoutSetAttribute)
DOES_NOTHING(cublasGetMathMode)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasSgemm_v2)
DOES_NOTHING(cublasSgemmStridedBatched)
DOES_NOTHING(cudaFuncSetAttribute)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *first, void *second,
                                   void *addend, void *result, void *preference, int wanted,
                                   void *algorithms, int *found)
{
    *found = wanted;
    return 0;
}
