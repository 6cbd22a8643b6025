{# The inner product on tensor cores: each warp keeps blocks of 16 x 8 sums and takes 8 words of depth a step. #}
{% set down, across = t.rows // t.worker_rows, t.columns // t.worker_columns %}
{% set row_blocks, column_blocks = t.worker_rows // 16, t.worker_columns // 8 %}

{% macro declare() %}
const int warp = thread / 32u, line = thread % 32u / 4u, part = thread % 4u;
const int worker_column = warp % {{ across }}u, worker_row = warp / {{ across }}u % {{ down }}u, split = warp / {{ t.workers }}u;
{{ scalar }}4 sums[{{ row_blocks }}][{{ column_blocks }}] = {0};
{% if right_zero %}
int4 row_sums[{{ row_blocks }}] = {0};
{% endif %}
{% endmacro %}

{% macro accumulate() %}
#pragma unroll {{ 2 if t.splits == 1 and t.depth % 16 == 0 else 1 }}
for (int step = split; step < {{ t.depth // 8 }}; step += {{ t.splits }}) {
    const __local uint *a_words = left + (worker_row * 16 + line) * {{ t.left_stride }} + step * 8 + part;
    const __local uint *b_words = right + part * {{ t.right_plane }} + step * {{ 2 * t.columns }} + worker_column * 8 + line;
    uint2 b[{{ column_blocks }}];
    {% for j in range(column_blocks) %}
    b[{{ j }}] = (uint2)(b_words[{{ j * across * 8 }}], b_words[{{ j * across * 8 + t.columns }}]);
    {% endfor %}
    {% for i in range(row_blocks) %}
    {
        {% set upper, lower = i * down * 16 * t.left_stride, (i * down * 16 + 8) * t.left_stride %}
        const uint4 a = (uint4)(a_words[{{ upper }}], a_words[{{ lower }}], a_words[{{ upper + 4 }}], a_words[{{ lower + 4 }}]);
        {% for j in range(column_blocks) %}
        sums[{{ i }}][{{ j }}] = mma_{{ product }}(sums[{{ i }}][{{ j }}], a, b[{{ j }}]);
        {% endfor %}
        {% if right_zero %}
        row_sums[{{ i }}] = mma_{{ product }}(row_sums[{{ i }}], a, (uint2)(ONES));
        {% endif %}
    }
    {% endfor %}
}
{% endmacro %}

{% macro spill() %}
{% set per_pass = row_blocks // t.passes %}
{% for i in range(row_blocks) %}
if (pass == {{ i // per_pass }}) {
    __local {{ scalar }}2 *pairs = (__local {{ scalar }}2 *)(partial + (({{ i % per_pass * down }} + worker_row) * 16 + line) * {{ t.sum_stride }} + worker_column * 8) + part;
    {% for j in range(column_blocks) %}
    {% if right_zero %}
    sums[{{ i }}][{{ j }}] -= {{ right_zero }} * row_sums[{{ i }}];
    {% endif %}
    pairs[{{ j * across * 4 }}] = sums[{{ i }}][{{ j }}].lo;
    pairs[{{ j * across * 4 + 4 * t.sum_stride }}] = sums[{{ i }}][{{ j }}].hi;
    {% endfor %}
}
{% endfor %}
{% endmacro %}

{# A thread has two columns of each block, which the order of the packed weights makes neighbours. #}
{% macro result() %}
{% set blocks = lanes // 2 %}
{% set vectors = column_blocks // blocks %}
const uint block = slot / {{ 2 * vectors }}, lower = slot / {{ vectors }} % 2, across = slot % {{ vectors }};
const int tile_row = (block * {{ down }} + worker_row) * 16 + lower * 8 + line, tile_unit = (worker_column * {{ vectors }} + across) * 4 + part;
#define PAIR(sums) (lower ? sums.hi : sums.lo)
const {{ scalar }}{{ lanes }} sum = ({{ scalar }}{{ lanes }})({% for j in range(blocks) %}PAIR(sums[block][across * {{ blocks }} + {{ j }}]){{ ", " if not loop.last }}{% endfor %}){{ " - %d * PAIR(row_sums[block]).x" % right_zero if right_zero }};
#undef PAIR
{% endmacro %}
