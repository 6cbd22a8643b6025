{# Operations that have a vendor's instruction, each with its portable OpenCL C beside it. #}
{% set bytes = {"s8": "char", "u8": "uchar"} %}
#define ONES 0x01010101

{% if target.ptx %}
INLINE float from_half(ushort bits) { float x; __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
INLINE ushort to_half(float x) { ushort bits; __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
INLINE float fast_exp(float x) { return native_exp(x); }
INLINE float fast_reciprocal(float x) { return native_divide(1.0f, x); }
{% else %}
INLINE float from_half(ushort bits) { return vload_half(0, (const half *)&bits); }
INLINE ushort to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }
INLINE float fast_exp(float x) { return exp(x); }
INLINE float fast_reciprocal(float x) { return 1.0f / x; }
{% endif %}
INLINE uint pack_halves(float a, float b) { return to_half(a) | (uint)to_half(b) << 16; }
INLINE uint pack_bytes(int a, int b, int c, int d) { return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | (uint)d << 24; }
{% for name, type in bytes.items() %}
INLINE uint pack_saturated_{{ type }}(int a, int b, int c, int d) {
{% if target.has_tensor_cores %}
    __asm__("cvt.pack.sat.{{ name }}.s32.b32 %0, %1, %2, 0;" : "=r"(c) : "r"(d), "r"(c));
    __asm__("cvt.pack.sat.{{ name }}.s32.b32 %0, %1, %2, %3;" : "=r"(a) : "r"(b), "r"(a), "r"(c));
    return a;
{% else %}
    return as_uint(convert_{{ type }}4_sat((int4)(a, b, c, d)));
{% endif %}
}
{% endfor %}

// `zip` deals out two bytes of each word in turn, and `dot` multiplies two bytes of a word by two shorts.
{% for side, order in {"lo": "0x5140", "hi": "0x7362"}.items() %}
INLINE int zip_{{ side }}(int a, int b) {
{% if target.ptx %}
    __asm__("prmt.b32 %0, %0, %1, {{ order }};" : "+r"(a) : "r"(b));
    return a;
{% else %}
    return as_int(((uchar4)(as_uchar4(a).{{ side }}, as_uchar4(b).{{ side }})).xzyw);
{% endif %}
}
{% for name, type in bytes.items() %}
INLINE int dot_{{ side }}_{{ type }}(int sum, int bytes, int shorts) {
{% if target.ptx %}
    __asm__("dp2a.{{ side }}.s32.{{ name[0] }}32 %0, %1, %2, %0;" : "+r"(sum) : "r"(shorts), "r"(bytes));
    return sum;
{% else %}
    const int2 products = convert_int2(as_{{ type }}4(bytes).{{ side }}) * convert_int2(as_short2(shorts));
    return sum + products.x + products.y;
{% endif %}
}
{% endfor %}
{% endfor %}

// Copies to local memory, which may go on in the background until `finish_copies`.
{% for size, type in {4: "uint", 8: "uint2", 16: "uint4"}.items() %}
INLINE void copy{{ size }}(__local void *to, const __global void *from) {
{% if target.has_tensor_cores %}
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], {{ size }};" :: "r"((uint)(size_t)to), "l"(from) : "memory");
{% else %}
    *(__local {{ type }} *)to = *(const __global {{ type }} *)from;
{% endif %}
}
{% endfor %}
{% for name, instruction in {"mark_copies": "commit_group", "finish_marked_copies": "wait_group 0", "finish_copies": "wait_all"}.items() %}
INLINE void {{ name }}(void) {
{% if target.has_tensor_cores %}
    __asm__ volatile("cp.async.{{ instruction }};" ::: "memory");
{% endif %}
}
{% endfor %}

#define dot_plain(sum, a, b) ((a) * (b) + (sum))
{% for a, a_type in bytes.items() %}
{% for b, b_type in bytes.items() %}
INLINE int dot_{{ a }}_{{ b }}(int sum, int a, int b) {
{% if target.ptx %}
    __asm__("dp4a.{{ a[0] }}32.{{ b[0] }}32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
{% else %}
    const int4 products = convert_int4(as_{{ a_type }}4(a)) * convert_int4(as_{{ b_type }}4(b));
    return sum + products.x + products.y + products.z + products.w;
{% endif %}
}
{% endfor %}
{% endfor %}
#define MULTIPLY_WORD(kind, sum, a, b) \
    sum.x = dot_##kind(sum.x, a, b.x); sum.y = dot_##kind(sum.y, a, b.y); \
    sum.z = dot_##kind(sum.z, a, b.z); sum.w = dot_##kind(sum.w, a, b.w)
#define MULTIPLY_QUAD(kind, sum, a, b) \
    MULTIPLY_WORD(kind, sum, a.x, b[0]); MULTIPLY_WORD(kind, sum, a.y, b[1]); \
    MULTIPLY_WORD(kind, sum, a.z, b[2]); MULTIPLY_WORD(kind, sum, a.w, b[3])
#define ADD_BYTES(kind, sum, a) \
    sum = dot_##kind(dot_##kind(dot_##kind(dot_##kind(sum, a.x, ONES), a.y, ONES), a.z, ONES), a.w, ONES)

{% set operands = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}" %}
{% macro mma(name, type, shape, types) %}
INLINE {{ type }}4 mma_{{ name }}({{ type }}4 sum, uint4 a, uint2 b) {
    {{ type }} x = sum.x, y = sum.y, z = sum.z, w = sum.w;
    {% set register = '"+f"' if type == "float" else '"+r"' %}
    __asm__ volatile("mma.sync.aligned.{{ shape }}.row.col.{{ types }} {{ operands }};"
        : {{ register }}(x), {{ register }}(y), {{ register }}(z), {{ register }}(w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return ({{ type }}4)(x, y, z, w);
}
{% endmacro %}
{% if target.has_tensor_cores %}
{{ mma("half", "float", "m16n8k16", "f32.f16.f16.f32") }}
{% for a in bytes %}
{% for b in bytes %}
{{ mma(a ~ "_" ~ b, "int", "m16n8k32", "s32.%s.%s.s32" % (a, b)) }}
{% endfor %}
{% endfor %}
{% endif %}
