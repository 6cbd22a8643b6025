{% if span %}
const int channel = (uint)tile % {{ spans }} * {{ span }} + thread % {{ span }}u;
const int place = (uint)tile / {{ spans }} * {{ threads // span }} + thread / {{ span }}u;
const int unit = channel < {{ channels }} ? place * {{ channels }} + channel : {{ units }};
{% else %}
const int unit = tile * {{ threads }} + thread;
{% endif %}
{{ ahead }}
wait_for(gate, expected, mailbox);
if (thread < {{ threads }} && unit < {{ units }}) {
    {{ code }}
}
