// Passes a number through the far end of this much local memory.
__kernel void probe(__global int *word) {
    __local volatile int scratch[{{ words }}];
    scratch[{{ words - 1 }} - *word] = {{ words }};
    barrier(CLK_LOCAL_MEM_FENCE);
    *word = scratch[{{ words - 1 }}];
}
