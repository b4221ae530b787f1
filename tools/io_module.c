/* A Modbus I/O module on libmodbus, which shares no code with the station. Tests and drills run against it.
 *
 *   io_module PORT|DEVICE COUNTS_PER_MS
 *
 * It prints "NANOSECONDS COIL LEVEL" for each change of its 8 coils. SIGUSR1 toggles input 0, and the change is printed
 * as coil -1 once a client has read it. Input registers 0 and 1 are the high and low words of an encoder that runs at a
 * steady rate. Its count starts below zero, so that it wraps round one second after the start.
 */
#include <modbus/modbus.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define COILS 8

static volatile sig_atomic_t input;

static void toggle_input(int number) { input = !input; }

static long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  int is_serial = arguments[1][0] == '/';
  double counts_per_ms = atof(arguments[2]);
  modbus_t *bus = is_serial ? modbus_new_rtu(arguments[1], 9600, 'N', 8, 1)
                            : modbus_new_tcp("127.0.0.1", atoi(arguments[1]));
  modbus_mapping_t *map = modbus_mapping_new(COILS, 1, 0, 2);
  modbus_set_slave(bus, 1);
  int listener = is_serial ? modbus_connect(bus) : modbus_tcp_listen(bus, 8);
  if (listener < 0) return 1;
  struct sigaction action = {.sa_handler = toggle_input, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, NULL);
  signal(SIGPIPE, SIG_IGN);
  setvbuf(stdout, NULL, _IOLBF, 0);
  long long start_ns = now_ns();
  puts("listening");

  uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH], levels[COILS] = {0}, input_as_read = 0;
  for (;;) {
    if (!is_serial && modbus_tcp_accept(bus, &listener) < 0) return 1;
    for (int length; (length = modbus_receive(bus, request)) >= 0 || is_serial;) {
      if (length <= 0) continue;
      long long at_ns = now_ns();
      uint32_t counts = (long long)(((at_ns - start_ns) / 1e6 - 1000) * counts_per_ms);
      map->tab_input_registers[0] = counts >> 16;
      map->tab_input_registers[1] = counts & 0xffff;
      map->tab_input_bits[0] = input;
      modbus_reply(bus, request, length, map);
      int reads_input = request[modbus_get_header_length(bus)] == MODBUS_FC_READ_DISCRETE_INPUTS;
      if (reads_input && input_as_read != map->tab_input_bits[0]) {
        input_as_read = map->tab_input_bits[0];
        printf("%lld -1 %d\n", at_ns, input_as_read);
      }
      for (int coil = 0; coil < COILS; coil++) {
        if (levels[coil] != map->tab_bits[coil]) printf("%lld %d %d\n", at_ns, coil, map->tab_bits[coil]);
        levels[coil] = map->tab_bits[coil];
      }
    }
    modbus_close(bus);
  }
}
