/* A Modbus client on libmodbus. Each line of its input is "r ADDRESS COUNT" or "w ADDRESS COUNT WORD...",
 * and is answered with a line of JSON: the words, or the exception's code, or null if the station is away. */
#include <errno.h>
#include <modbus/modbus.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    modbus_t *station = modbus_new_tcp("127.0.0.1", atoi(argv[1]));
    uint16_t words[MODBUS_MAX_READ_REGISTERS];
    int address, count, is_connected = 0;
    char kind;
    modbus_set_response_timeout(station, 30, 0);
    while (scanf(" %c %d %d", &kind, &address, &count) == 3) {
        for (int i = 0; kind == 'w' && i < count; i++)
            if (scanf("%hu", &words[i]) != 1) return 1;
        is_connected = is_connected || modbus_connect(station) == 0;
        int done = kind == 'w' ? modbus_write_registers(station, address, count, words)
                               : modbus_read_registers(station, address, count, words);
        if (done == count) {
            for (int i = 0; i < count; i++) printf("%c%u", i ? ',' : '[', words[i]);
            puts("]");
        } else if (errno > MODBUS_ENOBASE && errno <= EMBXGTAR) {
            printf("%d\n", errno - MODBUS_ENOBASE);
        } else {
            modbus_close(station);
            is_connected = 0;
            puts("null");
        }
        fflush(stdout);
    }
    return 0;
}
