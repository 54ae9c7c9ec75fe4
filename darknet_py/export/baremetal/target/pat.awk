# Turn od's lines of 16 bytes into a .pat file: the index of a 32-bit word, then four words,
# each with its bytes in address order. The last line is padded with zeros.
NF {
    printf "@%08x  ", 4 * (NR - 1)
    for (i = 1; i <= 16; i++)
        printf "%s%s", (i <= NF ? $i : "00"), (i % 4 ? "" : "  ")
    print ""
}
