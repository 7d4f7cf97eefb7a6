package com.example.freight;

final class Zones {
  static String of(String country) {
    return country.equals("DE") ? "home" : "abroad";
  }
}
