{# The inner product on ordinary cores: each thread keeps a block of sums, in interleaved rows and columns. #}
{% set down, across = t.rows // t.worker_rows, t.columns // t.worker_columns %}
{% set vectors = t.worker_columns // 4 %}

{% macro declare() %}
const int worker_column = thread % {{ across }}u, worker_row = thread / {{ across }}u % {{ down }}u, split = thread / {{ t.workers }}u;
{{ scalar }}4 sums[{{ t.worker_rows }}][{{ vectors }}] = {0};
{% if right_zero %}
int row_sums[{{ t.worker_rows }}] = {0};
{% endif %}
{% endmacro %}

{% macro accumulate() %}
#pragma unroll 1
for (int quad = split; quad < {{ t.depth // 4 }}; quad += {{ t.splits }}) {
    const __local {{ scalar }}4 *a_quads = (const __local {{ scalar }}4 *)left + (worker_row * {{ t.left_stride // 4 }} + quad);
    const __local {{ scalar }}4 *b_quads = (const __local {{ scalar }}4 *)right + (quad * {{ t.columns // 4 }} + worker_column);
    {{ scalar }}4 b[{{ vectors }}][4];
    {% for j in range(vectors) %}
    {% for k in range(4) %}
    b[{{ j }}][{{ k }}] = b_quads[{{ k * t.right_plane // 4 + j * across }}];
    {% endfor %}
    {% endfor %}
    {% for i in range(t.worker_rows) %}
    {
        const {{ scalar }}4 a = a_quads[{{ i * down * t.left_stride // 4 }}];
        {% for j in range(vectors) %}
        MULTIPLY_QUAD({{ product }}, sums[{{ i }}][{{ j }}], a, b[{{ j }}]);
        {% endfor %}
        {% if right_zero %}
        ADD_BYTES({{ product }}, row_sums[{{ i }}], a);
        {% endif %}
    }
    {% endfor %}
}
{% endmacro %}

{% macro spill() %}
{% set per_pass = t.worker_rows // t.passes %}
__local {{ scalar }}4 *quads = (__local {{ scalar }}4 *)partial + (worker_row * {{ t.sum_stride // 4 }} + worker_column);
{% for i in range(t.worker_rows) %}
if (pass == {{ i // per_pass }}) {
    {% for j in range(vectors) %}
    quads[{{ i % per_pass * down * t.sum_stride // 4 + j * across }}] = sums[{{ i }}][{{ j }}]{{ " - %d * row_sums[%d]" % (right_zero, i) if right_zero }};
    {% endfor %}
}
{% endfor %}
{% endmacro %}

{% macro result() %}
const uint down = slot / {{ vectors }}, across = slot % {{ vectors }};
const int tile_row = down * {{ down }} + worker_row, tile_unit = across * {{ across }} + worker_column;
const {{ scalar }}4 sum = sums[down][across]{{ " - %d * row_sums[down]" % right_zero if right_zero }};
{% endmacro %}
