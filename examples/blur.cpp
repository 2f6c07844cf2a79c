// Blurs an image with SYCL: each pixel becomes the mean of itself and its neighbours to the left and the right.
// Rows of one shade should stay as they are, and do not. docs/offload.md finds out why.
#include <cstdio>
#include <sycl/sycl.hpp>
#include <vector>

constexpr int height = 4, width = 6;

int clamped(int column) {
    return column < 0 ? 0 : column > width ? width - 1 : column;
}

int main() {
    std::vector<float> image(height * width + 1), blurred(image.size());
    for (int at = 0; at < height * width; at++) image[at] = 30 * (at / width);
    {
        sycl::queue queue;
        sycl::buffer source(image.data(), sycl::range(height, width)), result(blurred.data(), sycl::range(height, width));
        queue.submit([&](sycl::handler &handler) {
            sycl::accessor in(source, handler, sycl::read_only);
            sycl::accessor out(result, handler, sycl::write_only);
            handler.parallel_for<class blur>(sycl::range(height, width), [=](sycl::id<2> at) {
                int row = at[0], left = clamped(at[1] - 1), right = clamped(at[1] + 1);
                out[at] = (in[row][left] + in[at] + in[row][right]) / 3;
            });
        });
    }
    for (int at = 0; at < height * width; at++)
        if (blurred[at] != image[at]) std::printf("pixel %d,%d is %g, not %g\n", at / width, at % width, blurred[at], image[at]);
}
