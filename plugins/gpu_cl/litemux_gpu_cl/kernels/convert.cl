{# Moves elements between a caller's array, of any strides and float type, and a dense one of the model's. #}
{% set types = {"float32": "float", "float64": "double"} %}
{% if "float64" in (source.name, target.name) %}
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
{% endif %}
__kernel void convert(__global uchar *strided, long start, long first, __global uchar *dense, long offset) {
    long rest = first + get_global_id(0);
    strided += start;
    {% for size, stride in axes|reverse %}
    strided += rest % {{ size }} * {{ stride }};
    rest /= {{ size }};
    {% endfor %}
    dense += offset + get_global_id(0) * {{ (target if inward else source).itemsize }};
    __global uchar *from = {{ "strided" if inward else "dense" }}, *to = {{ "dense" if inward else "strided" }};
    {% if source == target %}
    for (int i = 0; i < {{ source.itemsize }}; i++) to[i] = from[i];
    {% else %}
    {% set value = "vload_half(0, (__global half *)from)" if source.itemsize == 2 else "*(__global %s *)from" % types[source.name] %}
    {% if target.itemsize == 2 %}
    vstore_half_rte({{ value }}, 0, (__global half *)to);
    {% else %}
    *(__global {{ types[target.name] }} *)to = {{ value }};
    {% endif %}
    {% endif %}
}
