/* A structure with variable-length members, which is an extension of GCC's. */
int length = 3;

int main(void) {
    struct {
        int tag;
        int payload[length];
        double weight;
        short grid[length][2];
    } packet, *pointer = &packet;
    packet.tag = 1;
    packet.weight = 0.5;
    for (int index = 0; index < length; index++) {
        packet.payload[index] = 5 + index;
        packet.grid[index][0] = index;
        packet.grid[index][1] = -index;
    }
    unsigned long size = sizeof packet;
    length = 1;
    return pointer->tag == 1 && size > 0 ? 0 : 1; /* @ready */
}
