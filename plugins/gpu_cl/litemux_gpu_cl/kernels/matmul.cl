{% import "multiply_threads.cl" as on_threads with context %}
{% import "multiply_warps.cl" as on_warps with context %}
{% set multiply = on_warps if t.on_tensor_cores else on_threads %}
{% set result_units = t.columns // lanes %}
{% set pass_rows = t.rows // t.passes %}
{% set result_type = scalar ~ ("4" if lanes == 4 else "") %}

{% macro stage_right(chunk) %}
__local uint4 *right = (__local uint4 *)(scratch + {{ chunk }} % {{ t.buffers }} * {{ t.buffer_words }} + {{ t.rows * t.left_stride }});
{% if weights %}
const int matrix = group % {{ weight_groups }} * {{ column_tiles }} + column_tile;
const __global uint4 *packed = (const __global uint4 *)weights + {{ weights }} + (matrix * {{ chunks }} + {{ chunk }}) * {{ t.right_plane }};
#pragma unroll 1
for (int slot = thread; slot < {{ t.right_plane }}; slot += {{ threads }})
    copy16(right + slot, packed + slot);
{% else %}
#pragma unroll 2
for (uint slot = thread; slot < {{ t.depth * t.columns // 4 }}; slot += {{ threads }}) {
    const int k = slot / {{ t.columns // 4 }}, n = slot % {{ t.columns // 4 }};
    const int word = {{ chunk }} * {{ t.depth }} + k, quad = column_tile * {{ t.columns // 4 }} + n;
    __local uint4 *staged = right + k % 4 * {{ t.right_plane // 4 }} + k / 4 * {{ t.columns // 4 }} + n;
    {{ right }}
}
{% endif %}
{% endmacro %}

{% macro stage_left(chunk) %}
{% set per_row = t.depth // p.unit_words %}
{% set slots = t.rows // t.pixels * per_row %}
#pragma unroll {{ left_unroll }}
for (uint turn = 0; turn < {{ (slots + threads - 1) // threads }}; turn++) {
    const uint slot = turn * {{ threads }} + thread;
    if (slot < {{ slots }}) {
        const int m = slot / {{ per_row }}, k = slot % {{ per_row }};
        const int row = min(row_tile * {{ t.rows // t.pixels }} + m, {{ p.rows // t.pixels - 1 }});
        const int unit = {{ chunk }} * {{ per_row }} + k;
        __local uint *staged = scratch + {{ chunk }} % {{ t.buffers }} * {{ t.buffer_words }} + m * {{ t.pixels * t.left_stride }} + k * {{ p.unit_words }};
        {{ left }}
    }
}
{% endmacro %}

{% macro locate_result(slot, first_row) %}
const int tile_row = {{ slot }} / {{ result_units }}, tile_unit = {{ slot }} % {{ result_units }};
const int wanted_row = row_tile * {{ t.rows }} + {{ first_row }} + tile_row, wanted_unit = column_tile * {{ result_units }} + tile_unit;
const int result_row = min(wanted_row, {{ p.rows - 1 }}), result_unit = min(wanted_unit, {{ p.columns // lanes - 1 }});
{% endmacro %}

const int left_stride = {{ t.left_stride }};
const int column_tile = (uint)tile % {{ column_tiles }};
const int row_tile = (uint)tile / {{ column_tiles }}{{ " % " ~ row_tiles if p.groups > 1 }};
const int group = {{ "(uint)tile / " ~ column_tiles * row_tiles if p.groups > 1 else 0 }};
{{ multiply.declare() }}

{% for offset, word, vectors in left_weights %}
#pragma unroll 1
for (int slot = thread; slot < {{ vectors }}; slot += {{ threads }})
    copy16((__local uint4 *)(scratch + {{ word }}) + slot, (const __global uint4 *)weights + {{ offset }} + slot);
{% endfor %}
{{ "mark_copies();" if left_weights }}
{% if weights %}
{ // Weights depend on no other step, so they travel while this one waits.
    {{ stage_right(0) }}
}
{% endif %}
{% if early %}
{{ locate_result("(uint)thread", 0) }}
{% endif %}
{{ "finish_marked_copies();" if left_weights }}
wait_for(gate, expected, mailbox);
{{ early }}

#pragma unroll 1
for (uint chunk = 0; chunk < {{ chunks + t.buffers - 1 }}; chunk++) {
    if (chunk < {{ chunks }}) {
        if ({{ "chunk > 0" if weights else "true" }}) {
            {{ stage_right("chunk") }}
        }
        {{ stage_left("chunk") }}
    }
    {% if t.buffers == 1 %}
    finish_copies();
    barrier(CLK_LOCAL_MEM_FENCE);
    {% endif %}
    if (split < {{ t.splits }} && chunk >= {{ t.buffers - 1 }}) {
        const __local uint *left = scratch + (chunk + 1) % {{ t.buffers }} * {{ t.buffer_words }};
        const __local uint *right = left + {{ t.rows * t.left_stride }};
        {{ multiply.accumulate() }}
    }
    {% if t.buffers == 2 %}
    finish_copies();
    {% endif %}
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Going through local memory adds up the splits, and lets one copy of the epilogue store whole lines.
#pragma unroll 1
for (int pass = 0; pass < {{ t.passes }}; pass++) {
    {% if t.passes > 1 %}
    barrier(CLK_LOCAL_MEM_FENCE);
    {% endif %}
    if (split < {{ t.splits }}) {
        __local {{ scalar }} *partial = (__local {{ scalar }} *)scratch + split * {{ pass_rows * t.sum_stride }};
        {{ multiply.spill() }}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll 1
    for (uint first = thread; first < {{ pass_rows * result_units }}; first += {{ together * threads }}) {
        // A store would hold back the next result's loads, so all stores come last.
        {{ store.type }} values[{{ together }}];
        __global {{ store.type }} *addresses[{{ together }}];
        bool wanted[{{ together }}];
        #pragma unroll
        for (uint i = 0; i < {{ together }}; i++) {
            const uint slot = min(first + i * {{ threads }}, {{ pass_rows * result_units - 1 }}u);
            {% if not early %}
            {{ locate_result("slot", "pass * " ~ pass_rows) }}
            {% endif %}
            const __local {{ result_type }} *partial = (const __local {{ result_type }} *)(scratch + tile_row * {{ t.sum_stride }}) + tile_unit;
            {{ result_type }} sum = partial[0];
            #pragma unroll {{ t.splits - 1 if 1 < t.splits < 7 else 4 }}
            for (int other = 1; other < {{ t.splits }}; other++)
                sum += partial[other * {{ pass_rows * t.sum_stride // lanes }}];
            {{ late }}
            values[i] = {{ store.value }};
            addresses[i] = {{ store.address }};
            wanted[i] = slot == first + i * {{ threads }} && wanted_row == result_row && wanted_unit == result_unit;
        }
        #pragma unroll
        for (int i = 0; i < {{ together }}; i++)
            if (wanted[i]) *addresses[i] = values[i];
    }
}
