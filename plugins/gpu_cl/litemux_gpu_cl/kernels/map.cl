const int unit = tile * {{ threads }} + thread;
wait_for(gate, expected, mailbox);
if (thread < {{ threads }} && unit < {{ units }}) {
    {{ code }}
}
