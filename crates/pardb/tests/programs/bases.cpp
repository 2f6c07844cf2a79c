// A base that does not begin where its class does.
struct First {
    long id = 5;
};
struct Second {
    double weight = 2.5;
};
struct Both : First, Second {
    int radius = 3;
};

int main() {
    Both both;
    Second *second = &both;
    return second->weight > both.radius; // @look
}
