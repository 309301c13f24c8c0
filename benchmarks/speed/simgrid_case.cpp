// The SimGrid side of peers.py, against SimGrid's S4U interface (3.32).
// Arguments: a platform, a file with each rank's destination, the number of rounds, and the bytes of a message.
#include <fstream>
#include <iostream>
#include <iterator>
#include <simgrid/s4u.hpp>

namespace s4u = simgrid::s4u;

int main(int argc, char** argv) {
  s4u::Engine engine(&argc, argv);
  engine.load_platform(argv[1]);
  std::ifstream file(argv[2]);
  std::vector<int> destination{std::istream_iterator<int>(file), {}};
  long rounds = std::stol(argv[3]), bytes = std::stol(argv[4]);
  for (size_t rank = 0; rank < destination.size(); rank++) {
    auto own = s4u::Mailbox::by_name(std::to_string(rank));
    auto next = s4u::Mailbox::by_name(std::to_string(destination[rank]));
    s4u::Actor::create("rank", engine.host_by_name("host" + std::to_string(rank)), [=] {
      static int payload;
      for (long round = 0; round < rounds; round++) {
        auto sending = next->put_async(&payload, bytes);
        own->get<int>();
        sending->wait();
      }
    });
  }
  engine.run();
  std::cout << s4u::Engine::get_clock() << "\n";
}
